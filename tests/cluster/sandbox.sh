#!/bin/sh
# Runs a command in a sandbox of new network, mount and process namespaces. The
# sandbox has no route out. Its processes, links and files all go when this
# process does, however it ends.
set -eu

if [ $$ != 1 ]; then
	exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
fi

mount --no-mtab -t tmpfs tmpfs /run
mkdir /run/tmp /run/netns /run/containerd
# Control groups belong to the machine, and would outlive the sandbox. "bind" limits
# the change to the sandbox's view of them.
for hierarchy in $(findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET); do
	mount -o remount,bind,ro "$hierarchy"
done

# The shell stays as process 1, because it reaps the processes that have lost their parent.
MULTIROUTE_SANDBOX=1 TMPDIR=/run/tmp "$@"
