#!/usr/bin/env bash
# Prints the patch that gives a fork of cloud-provider-aws the whole route loop.
# The checkout itself is only read.
# shellcheck disable=SC2016 # The dollar signs in the edits are Perl's.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=edit.sh
source "$here/edit.sh"
upstream=${1:-}
require_checkout upstream-patch "$upstream"

main=cmd/aws-cloud-controller-manager/main.go
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for file in $provider/aws.go $provider/aws_routes.go $main; do
	for side in a b; do
		mkdir -p "$work/$side/$(dirname "$file")"
		cat "$upstream/$file" >"$work/$side/$file"
	done
done
cd "$work/b"

# pkg/routes and the packages of ours that it imports go in as they are, less their
# tests and the reads that only the plugin makes.
root=$(cd "$here/../.." && pwd)
ours=$(go -C "$root" list -m)/pkg
packages=$(go -C "$root" list -deps ./pkg/routes | sed -n "s#^$ours/##p")
for package in $packages; do
	mkdir -p "pkg/routing/$package"
	for source in "$root/pkg/$package"/*.go; do
		case $source in *_test.go | */vpc/inspect*.go) continue ;; esac
		sed "s#$ours#k8s.io/cloud-provider-aws/pkg/routing#" "$source" >"pkg/routing/$package/${source##*/}"
	done
done

# The file keeps its licence header, and nothing else.
{
	sed '/^package /,$d' "../a/$provider/aws_routes.go"
	cat "$here/aws_routes.go.in"
} >"$provider/aws_routes.go"

edit "$provider/aws.go" 's#(//[^\n]*\n)*func \(c \*Cloud\) Routes\(.*?\n}\n\n##s'
edit "$provider/aws.go" 's#var _ cloudprovider.Routes = .*\n##'
edit "$provider/aws.go" 's#(\ntype Cloud struct \{.*?\n)}#$1\n\troutes routeState\n}#s'
edit $main 's#(\n\treturn cloud\n})#\n\tshared := config.ComponentConfig.KubeCloudShared\n\tcloud.(*awsv1.Cloud).ConfigureRoutes(shared.ClusterCIDR, shared.RouteReconciliationPeriod.Duration)\n$1#'
gofmt -w pkg/routing

cd "$work"
# It exits with 1 when there are differences.
git diff --no-index --no-prefix --no-color --no-ext-diff a b | sed -E 's#^diff --git b/#diff --git a/#' || [[ $? == 1 ]]
