apiVersion: v2
# Upstream's name, so that a release of its chart can be upgraded in place.
name: aws-cloud-controller-manager
description: Multiroute, the AWS cloud-controller-manager that routes pod CIDRs in every route table
version: 0.1.0
