#!/bin/sh
# Boots an instance: containerd, the images and the kubelet. It runs as process 1 of
# the instance's own namespaces, so killing it is like pulling the plug.
#
# Usage: node.sh DIR IMAGES KUBELET [FLAG...]
# DIR is named after the instance, and has containerd.toml. IMAGES is a list of archives, separated by colons.
set -eu
dir=$1 images=$2
shift 2

hostname "${dir##*/}"
for path in /var/lib /var/log /run/containerd /run/netns; do
	mount -t tmpfs tmpfs $path
done

# The kubelet sets these for the whole machine, unless they seem to have its values already.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p /var/lib)
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done
# It would also create this directory on the machine's disk.
mkdir /var/lib/volume-plugins
mount --make-rshared /

# The sandbox's control groups are read-only. As a rootless runtime, runc does without them.
printf '#!/bin/sh\nexec runc --rootless=true "$@"\n' >/var/lib/runc-rootless
chmod +x /var/lib/runc-rootless

containerd --config "$dir/containerd.toml" >"$dir/containerd.log" 2>&1 &
IFS=:
for image in $images; do
	ctr --connect-timeout 2m --namespace k8s.io images import "$image"
done
# Like systemd, start the kubelet again if it is killed. The variable lets a test find it.
until KUBELET=${dir##*/} "$@"; do [ $? = 137 ]; done
