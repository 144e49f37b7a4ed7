#!/usr/bin/env bash
# Packages the chart for a release, with the image's repository if one is given.
set -euo pipefail

version=$1 dist=$2 repository=$3
here=$(dirname "$0")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$here/chart" "$work/chart"
cp "$here/../LICENSE" "$work/chart/"
REPOSITORY=$repository perl -pi -e 's/^(  repository: )""/$1"$ENV{REPOSITORY}"/' "$work/chart/values.yaml"

# Helm's versions have no "v". The appVersion is the image's tag.
"$("$here/../tests/tool.sh" helm)/helm" package "$work/chart" --version "${version#v}" --app-version "$version" --destination "$dist"
