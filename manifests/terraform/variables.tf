variable "cluster_id" {
  type        = string
  description = "The ID in the cluster's tag, kubernetes.io/cluster/ID."
}

variable "region" {
  type        = string
  description = "A region that has the zones a, b and c."
}

variable "vpc_cidr" {
  type    = string
  default = "10.0.0.0/16"
}

variable "cluster_cidr" {
  type        = string
  description = "The pod range. It must not overlap vpc_cidr."
  default     = "100.96.0.0/11"
}
