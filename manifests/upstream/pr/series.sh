#!/usr/bin/env bash
# Writes the commits of the pull request to cloud-provider-aws, for "git am".
# The checkout itself is only read.
# shellcheck disable=SC2016 # The dollar signs in the edits are Perl's.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
provider=pkg/providers/v1
if [[ ! -f ${1:-}/$provider/aws_routes.go ]]; then
	echo "usage: make upstream-pr UPSTREAM=<a checkout of cloud-provider-aws>" >&2
	exit 2
fi
upstream=$(cd "$1" && pwd)
mkdir -p "$2"
output=$(cd "$2" && pwd)

routes=$provider/aws_routes.go
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p $provider docs
for file in $routes $provider/aws.go mkdocs.yml; do
	cat "$upstream/$file" >"$file"
done

# The author is whoever would commit in the checkout. The user's other settings, such
# as signing, hooks and diff prefixes, must not shape the patches.
name=$(git -C "$upstream" config user.name || echo Multiroute)
email=$(git -C "$upstream" config user.email || echo multiroute@example.invalid)
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
git init --quiet
git config user.name "$name"
git config user.email "$email"

# commit takes its message from standard input.
commit() {
	gofmt -w $provider
	git add --all
	git commit --quiet --file=-
}

# edit FILE SUBSTITUTION changes upstream's code by pattern, since this repository holds none of its lines.
# It fails if upstream has changed so that the pattern no longer matches.
edit() {
	perl -0pi -e "$2 or die qq(an edit does not match $1: this version of upstream is not supported\n)" "$1"
}

# add FILE takes the new file from this directory. Go files get upstream's licence header.
add() {
	if [[ -e $upstream/$1 ]]; then
		echo "$1 exists already: this version of upstream is not supported" >&2
		exit 1
	fi
	if [[ $1 == *.go ]]; then
		printf '%s\n\n' "$(cat "$upstream/hack/boilerplate.go.txt")" >"$1"
	fi
	cat "$here/${1##*/}.in" >>"$1"
}

commit <<<"Upstream"

add $provider/aws_routes_fake_test.go
add $provider/aws_routes_test.go
commit <<'END'
Add tests for ListRoutes, CreateRoute and DeleteRoute

The Routes implementation had no tests, and FakeEC2Impl panics on the calls
that it makes. Add a small stateful fake, and record what the three methods
do today. No product code changes.
END

edit $provider/aws.go 's#(\ntype Cloud struct \{.*?\n)}#$1\n\t// routeLocks has a lock for each destination CIDR. See lockRoute.\n\trouteLocks sync.Map\n}#s'
edit $provider/aws.go 's#\t"time"\n#\t"sync"\n$&#'
edit $routes 's#\t"fmt"\n#\t"errors"\n$&\t"slices"\n#'

edit $routes 's#(func [^\n]* findRouteTable)(\(.*?\) \()\*#// findRouteTables returns the tables that hold the routes of the cluster\n${1}s${2}[]#'
edit $routes 's#\tif len\(tables\) == 0#\t// Without a cluster ID every table matches, so several matches remain an error.
	if len(tables) > 1 && c.tagging.clusterID() != "" {
		tables = slices.DeleteFunc(tables, c.cannotHoldNodeRoutes)
	}\n\n$&#'
edit $routes 's#len\(tables\) != 1#$& && c.tagging.clusterID() == ""#'
edit $routes 's#&tables\[0\]#tables#'
edit $routes 's#table(, err := c.findRouteTable)#tables${1}s#g'

# What each method does to its one table stays as it is. ListRoutes does it to a
# merged table, and the other two to each table in turn.
edit $routes 's#\n\tvar routes #\ttable := c.mergeRouteTables(tables)\n$&#'
edit $routes 's#\) (Create|Delete)Route\(.*\n#$&\tunlock, err := c.lockRoute(ctx, route.DestinationCIDR)
	if err != nil {
		return err
	}
	defer unlock()\n\n#g'
edit $routes 's#\tvar deleteRoute #\treturn forEachRouteTable(tables, func(table ec2types.RouteTable) error {
		if hasActiveRoute(table, route.DestinationCIDR, aws.ToString(instance.InstanceId)) {
			return nil
		}
		return c.createRouteInTable(ctx, table, instance, route)
	})
}

func (c *Cloud) createRouteInTable(ctx context.Context, table ec2types.RouteTable, instance *ec2types.Instance, route *cloudprovider.Route) error {\n$&#'
edit $routes 's#(\) DeleteRoute\(.*?\n)(\trequest )#$1\treturn forEachRouteTable(tables, func(table ec2types.RouteTable) error {
		// EC2 deletes by destination alone, and the CIDR may have a new owner by now.
		if !c.hasListedRoute(table, route) {
			return nil
		}
		return c.deleteRouteFromTable(ctx, table, route)
	})
}

func (c *Cloud) deleteRouteFromTable(ctx context.Context, table ec2types.RouteTable, route *cloudprovider.Route) error {\n$2#s'
edit $routes 's#err = (c.ec2.(Create|Delete)Route)#err := $1#g'
cat "$here/aws_routes.go.in" >>$routes

add $provider/aws_routes_tables_test.go
add docs/route_controller.md
edit mkdocs.yml 's#( +- ).*service_controller.md\n#$&$1\x27Route Controller\x27: route_controller.md\n#'
commit <<'END'
Keep node routes in all of a cluster's route tables

A cluster with a NAT gateway in each zone has a route table in each, and the
route controller failed there with "found multiple matching AWS route
tables". Manage every tagged table of the VPC instead.

The route controller takes one listed route as done, so ListRoutes lists a
node's route only if every table has it, and a dead route if any has.
CreateRoute fills the tables that lack the route. The controller also runs
creates and deletes at once, so calls for one CIDR now take turns, and
DeleteRoute removes only what still matches the listed route.

There is no new flag, config key, dependency or IAM action. A cluster with
one table makes the same EC2 calls as before, unless a route changes after
ListRoutes and so makes the write needless or wrong.
END

rm -f "$output"/*.patch
git format-patch --quiet --no-signature --output-directory "$output" -2
