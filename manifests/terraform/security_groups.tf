# One security group for the workers, and one for the control plane. An instance gets one of them.
#
# Both need the cluster's tag. When a Service with a network load balancer is deleted, the
# cloud-controller-manager removes its rules from tagged groups only. In any other group, the
# NodePort would stay open to the Service's clients, which by default is everyone.

# Attach this to the workers, and not to the control plane: it opens every port to the pods.
resource "aws_security_group" "pods" {
  name   = "${var.cluster_id}-pods"
  vpc_id = aws_vpc.this.id
  tags   = local.cluster_tag
}

# AWS does not say whether a rule that names a group matches the pods behind that
# group's Nodes, so the pods have a rule of their own.
resource "aws_vpc_security_group_ingress_rule" "pods" {
  security_group_id = aws_security_group.pods.id
  ip_protocol       = "-1"
  cidr_ipv4         = var.cluster_cidr
}

# Hosts reach pods on other Nodes too: a Node passes on the connections to its NodePorts.
resource "aws_vpc_security_group_ingress_rule" "nodes" {
  security_group_id            = aws_security_group.pods.id
  ip_protocol                  = "-1"
  referenced_security_group_id = aws_security_group.pods.id
}

# The API server calls kubelets and webhooks.
resource "aws_vpc_security_group_ingress_rule" "from_control_plane" {
  security_group_id            = aws_security_group.pods.id
  ip_protocol                  = "-1"
  referenced_security_group_id = aws_security_group.control_plane.id
}

# Terraform removes the rule with which AWS lets a new group send anywhere.
resource "aws_vpc_security_group_egress_rule" "all" {
  security_group_id = aws_security_group.pods.id
  ip_protocol       = "-1"
  cidr_ipv4         = "0.0.0.0/0"
}

# Attach this to the control plane's Nodes. They run pods too, such as the cluster's DNS,
# so it is open to the rest of the cluster, except for etcd's ports.
resource "aws_security_group" "control_plane" {
  name   = "${var.cluster_id}-control-plane"
  vpc_id = aws_vpc.this.id
  tags   = local.cluster_tag
}

locals {
  # The gaps are the ports of etcd under kubeadm and kops: 2379 to 2383, 4001, 4002 and 4004.
  all_but_etcd = {
    tcp-0    = { protocol = "tcp", from = 0, to = 2378 }
    tcp-2384 = { protocol = "tcp", from = 2384, to = 4000 }
    tcp-4003 = { protocol = "tcp", from = 4003, to = 4003 }
    tcp-4005 = { protocol = "tcp", from = 4005, to = 65535 }
    udp      = { protocol = "udp", from = 0, to = 65535 }
    icmp     = { protocol = "icmp", from = -1, to = -1 }
  }
}

resource "aws_vpc_security_group_ingress_rule" "control_plane_from_pods" {
  for_each          = local.all_but_etcd
  security_group_id = aws_security_group.control_plane.id
  ip_protocol       = each.value.protocol
  from_port         = each.value.from
  to_port           = each.value.to
  cidr_ipv4         = var.cluster_cidr
}

# A pod that calls a host is masqueraded as its own Node, so etcd is closed to the workers too.
resource "aws_vpc_security_group_ingress_rule" "control_plane_from_workers" {
  for_each                     = local.all_but_etcd
  security_group_id            = aws_security_group.control_plane.id
  ip_protocol                  = each.value.protocol
  from_port                    = each.value.from
  to_port                      = each.value.to
  referenced_security_group_id = aws_security_group.pods.id
}

# The members of etcd talk to each other. So can the pods that run beside them.
resource "aws_vpc_security_group_ingress_rule" "control_plane_from_itself" {
  security_group_id            = aws_security_group.control_plane.id
  ip_protocol                  = "-1"
  referenced_security_group_id = aws_security_group.control_plane.id
}

resource "aws_vpc_security_group_egress_rule" "control_plane" {
  security_group_id = aws_security_group.control_plane.id
  ip_protocol       = "-1"
  cidr_ipv4         = "0.0.0.0/0"
}
