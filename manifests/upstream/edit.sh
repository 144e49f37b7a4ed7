# shellcheck shell=bash
# What patch.sh and pr/series.sh share. This repository holds none of upstream's
# lines, so both find their places in the user's checkout by pattern.

provider=pkg/providers/v1

# require_checkout TARGET DIRECTORY
require_checkout() {
	if [[ ! -f $2/$provider/aws_routes.go ]]; then
		echo "usage: make $1 UPSTREAM=<a checkout of cloud-provider-aws>" >&2
		exit 2
	fi
}

# edit FILE SUBSTITUTION fails if upstream has changed so that it no longer matches.
edit() {
	perl -0pi -e "$2 or die qq(no place for an edit in $1: this version of upstream is not supported\n)" "$1"
}
