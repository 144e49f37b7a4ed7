#!/usr/bin/env bash
# Writes one of the real cluster's images as an archive that containerd can import.
#
# Usage: images.sh busybox|upstream|multiroute ARCHIVE
set -euo pipefail
name=$1 archive=$(realpath --canonicalize-missing "$2")
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
# The builds are noisy, so their output is shown only if one fails.
exec 3>&2
trap '[[ $? == 0 ]] || cat "$work/log" >&3; rm -rf "$work"' EXIT
mkdir -p "$(dirname "$archive")"
# The images are kept apart from the user's own.
buildah=(buildah --root "$work/root" --runroot "$work/runroot" --storage-driver vfs)
image=localhost/$name:test

# wrap PROGRAM [ARGUMENT...] makes an image of one static program.
wrap() {
	local container program=/bin/${1##*/}
	container=$("${buildah[@]}" from scratch)
	"${buildah[@]}" copy --quiet "$container" "$1" "$program"
	shift
	"${buildah[@]}" config --env PATH=/bin --entrypoint "[$(printf '"%s",' "$program" "$@" | sed 's/,$//')]" "$container"
	"${buildah[@]}" commit --quiet "$container" "$image"
}

case $name in
busybox) wrap "$(command -v busybox)" sleep 1000000 ;;
upstream) wrap bin/upstream/aws-cloud-controller-manager ;;
multiroute) make --no-print-directory image ARCHES="$(go env GOARCH)" IMAGE="$image" VERSION=v0.0.0-test DIST="$work/dist" BUILDAH="${buildah[*]}" ;;
esac >"$work/log" 2>&1
"${buildah[@]}" push --quiet "$image" "docker-archive:$work/image.tar:$image"
mv "$work/image.tar" "$archive"
