#!/usr/bin/env bash
# Prints the directory that holds a program the tests need, installing it into
# the user's cache first if it is not there. Progress goes to standard error.
set -euo pipefail

cache=${MULTIROUTE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/multiroute}
mkdir -p "$cache"

# lock NAME: tests ask in parallel, and must not install one program over each other.
lock() {
	if command -v flock >/dev/null; then
		exec 9>"$cache/$1.lock"
		flock 9
	fi
}

# conda NAME PACKAGE... keeps one conda-forge environment per tool. The marker
# is written last, so an interrupted install is done again.
conda() {
	local env=$cache/$1
	lock "$1"
	shift
	if [[ $(cat "$env/.packages" 2>/dev/null) != "$*" ]]; then
		echo "Installing $* from conda-forge into $env" >&2
		rm -rf "$env"
		micromamba create --quiet --yes --prefix "$env" --override-channels --channel conda-forge "$@" >&2
		echo "$*" >"$env/.packages"
	fi
	echo "$env/bin"
}

# go_tool NAME PACKAGE@VERSION builds a Go command, in the same way.
go_tool() {
	local env=$cache/$1
	lock "$1"
	if [[ $(cat "$env/.packages" 2>/dev/null) != "$2" ]]; then
		echo "Installing $2 into $env" >&2
		GOBIN=$env/bin go install "$2" >&2
		echo "$2" >"$env/.packages"
	fi
	echo "$env/bin"
}

# on_path NAME ADVICE
on_path() {
	command -v "$1" >/dev/null || { echo "$1 is needed: $2" >&2 && return 1; }
	dirname "$(command -v "$1")"
}

# program NAME PACKAGE... prefers the pinned packages, then a program on PATH.
program() {
	if command -v micromamba >/dev/null; then
		conda "$@"
	else
		on_path "$1" "put it, or micromamba, on PATH"
	fi
}

# control_plane NAME MINOR has etcd, kube-apiserver and kubectl.
control_plane() {
	if command -v micromamba >/dev/null; then
		conda "$1" "kubernetes-server=$2" "kubernetes-client=$2" etcd
	else
		lock envtest
		go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 use "$2.x" --bin-dir "$cache/envtest" -p path
		echo
	fi
}

kubernetes=1.34

case ${1:-} in
kube-apiserver | kubectl)
	if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
		echo "$KUBEBUILDER_ASSETS"
	else
		control_plane control-plane $kubernetes
	fi
	;;
# Another release, such as kube-apiserver-1.31. The program in the directory has its usual name.
kube-apiserver-1.*) control_plane "control-plane-${1##*-}" "${1##*-}" ;;
kubelet | kube-controller-manager | kube-proxy | kube-scheduler | etcd)
	if command -v micromamba >/dev/null; then
		control_plane control-plane $kubernetes
	else
		on_path "$1" "put it, or micromamba, on PATH"
	fi
	;;
actionlint) program "$1" actionlint=1.7 ;;
buildah | busybox | containerd | ctr | ip | iptables | nft | runc) on_path "$1" "install it from your system's packages" ;;
cosign) program "$1" cosign=3 ;;
dot) on_path "$1" Graphviz 2>/dev/null || program "$1" graphviz ;;
golangci-lint) program "$1" golangci-lint=2.12.2 ;;
govulncheck) go_tool "$1" golang.org/x/vuln/cmd/govulncheck@v1.10.0 ;;
helm) program "$1" kubernetes-helm=4 ;;
krew) go_tool "$1" sigs.k8s.io/krew/cmd/krew@v0.4.3 ;;
kustomize) program "$1" kustomize=5 ;;
moto_server) program "$1" moto=5.1 flask flask-cors ;;
promtool) on_path "$1" "install Debian's prometheus package (conda-forge's has no promtool)" ;;
shellcheck) program "$1" shellcheck ;;
syft) program "$1" syft=1 ;;
tofu) program "$1" opentofu terraform-provider-aws ;;
zizmor) program "$1" zizmor=1.23 ;;
*)
	echo "usage: $0 PROGRAM, for a program that is listed at the end of this script" >&2
	exit 2
	;;
esac
