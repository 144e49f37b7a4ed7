output "vpc_id" {
  value = aws_vpc.this.id
}

output "node_subnet_ids" {
  description = "Give an aws_instance in these source_dest_check = false, or each apply turns its source/destination check on again and cuts its pods off."
  value       = [for subnet in aws_subnet.private : subnet.id]
}

output "node_route_table_ids" {
  value = [for table in aws_route_table.private : table.id]
}

output "node_security_group_id" {
  description = "Attach it to the workers only."
  value       = aws_security_group.pods.id
}

output "control_plane_security_group_id" {
  description = "Attach it to the control plane's Nodes, in place of the workers' group."
  value       = aws_security_group.control_plane.id
}

output "routes_policy_arn" {
  description = "Attach it to the controller's role."
  value       = aws_iam_policy.routes.arn
}
