#!/usr/bin/env bash
# Prints the krew manifest of the plugin, for the archives of a release.
set -euo pipefail

version=$1 dist=$2 url=$3
shift 3

cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: podroutes
spec:
  version: $version
  homepage: ${url%/releases/*}
  shortDescription: Check the AWS VPC routes that pods depend on
  description: |
    Compares a cluster's Nodes with the route tables of its VPC, finds what
    keeps pods from reaching each other, and traces a connection hop by hop.
    It needs nothing installed in the cluster.
  caveats: |
    It needs AWS credentials that may read the cluster's VPC.
  platforms:
END
for platform in "$@"; do
	os=${platform%/*} arch=${platform#*/}
	archive=multiroute_${version}_${os}_$arch.tar.gz
	checksum=$(shasum -a 256 "$dist/$archive")
	cat <<END
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: $url/$archive
      sha256: "${checksum%% *}"
      bin: kubectl-podroutes
      files:
        - {from: kubectl-podroutes, to: .}
        - {from: LICENSE, to: .}
END
done
