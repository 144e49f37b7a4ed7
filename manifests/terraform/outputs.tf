output "vpc_id" {
  value = aws_vpc.this.id
}

output "node_subnet_ids" {
  value = [for subnet in aws_subnet.private : subnet.id]
}

output "node_route_table_ids" {
  value = [for table in aws_route_table.private : table.id]
}

output "node_security_group_id" {
  value = aws_security_group.pods.id
}

output "routes_policy_arn" {
  description = "Attach it to the controller's role."
  value       = aws_iam_policy.routes.arn
}
