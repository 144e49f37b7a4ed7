#!/usr/bin/env bash
# Prints the patch that gives a checkout of cloud-provider-aws multi-table routes.
# The checkout itself is only read.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
upstream=${1:-}
provider=pkg/providers/v1
main=cmd/aws-cloud-controller-manager/main.go
if [[ ! -f $upstream/$provider/aws_routes.go ]]; then
	echo "usage: make upstream-patch UPSTREAM=<a checkout of cloud-provider-aws>" >&2
	exit 2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for file in $provider/aws.go $provider/aws_routes.go $main; do
	for side in a b; do
		mkdir -p "$work/$side/$(dirname $file)"
		cat "$upstream/$file" >"$work/$side/$file"
	done
done
cd "$work/b"

# The three packages go in as they are, less their tests and the plugin's reads.
for package in plan vpc routes; do
	mkdir -p pkg/routing/$package
	for source in "$here"/../../pkg/$package/*.go; do
		case $source in *_test.go | */inspect.go) continue ;; esac
		sed 's#github.com/multiroute-ccm/multiroute/pkg#k8s.io/cloud-provider-aws/pkg/routing#' "$source" >"pkg/routing/$package/${source##*/}"
	done
done

# The file keeps its licence header, and nothing else.
{
	sed '/^package /,$d' ../a/$provider/aws_routes.go
	cat "$here/aws_routes.go.in"
} >$provider/aws_routes.go

# edit FILE SUBSTITUTION fails if upstream has changed so that it no longer matches.
edit() {
	perl -0pi -e "$2 or die qq(no place for an edit in $1: this version of upstream is not supported\n)" "$1"
}
edit $provider/aws.go 's#(//[^\n]*\n)*func \(c \*Cloud\) Routes\(.*?\n}\n\n##s'
edit $provider/aws.go 's#var _ cloudprovider.Routes = .*\n##'
edit $provider/aws.go 's#(\ntype Cloud struct \{.*?\n)}#$1\n\troutes routeState\n}#s'
edit $main 's#(\n\treturn cloud\n})#\n\tshared := config.ComponentConfig.KubeCloudShared\n\tcloud.(*awsv1.Cloud).ConfigureRoutes(shared.ClusterCIDR, shared.RouteReconciliationPeriod.Duration)\n$1#'
gofmt -w pkg/routing

cd "$work"
# It exits with 1 when there are differences.
git diff --no-index --no-prefix --no-color --no-ext-diff a b | sed -E 's#^diff --git b/#diff --git a/#' || [[ $? == 1 ]]
