#!/usr/bin/env bash
# Fails if a program that was written against pkg/ at the given commit could stop
# compiling against pkg/ as it is in the working directory's checkout.
set -euo pipefail

released=${1:?usage: apidiff.sh COMMIT}
apidiff=$("$(dirname "$0")/tool.sh" apidiff)/apidiff
module=$(go list -m)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/old"
git archive "$released" go.mod go.sum pkg | tar -x -C "$work/old"

# Only pkg/ is compared: tests/ exports names too, but promises nothing.
(cd "$work/old" && "$apidiff" -m -w "$work/old.api" "$module/pkg")
"$apidiff" -m -w "$work/new.api" "$module/pkg"

# apidiff exits with 0 whatever it finds, and logs each internal package that it skips.
if ! changes=$("$apidiff" -m -incompatible "$work/old.api" "$work/new.api" 2>"$work/log"); then
	cat "$work/log" >&2
	exit 1
fi
if [[ -n $changes ]]; then
	printf 'These changes break programs that were written against %s:\n%s\n' "$released" "$changes" >&2
	exit 1
fi
echo "pkg/ is compatible with $released."
