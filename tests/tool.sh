#!/usr/bin/env bash
# Prints the directory that holds a program the tests need, installing it into
# the user's cache first if it is not there. Progress goes to standard error.
set -euo pipefail

cache=${MULTIROUTE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/multiroute}
mkdir -p "$cache"
# Tests ask in parallel, and must not install over each other.
if command -v flock >/dev/null; then
	exec 9>"$cache/lock"
	flock 9
fi

# conda NAME PACKAGE... keeps one conda-forge environment per tool. The marker
# is written last, so an interrupted install is done again.
conda() {
	local env=$cache/$1
	shift
	if [[ $(cat "$env/.packages" 2>/dev/null) != "$*" ]]; then
		echo "Installing $* from conda-forge into $env" >&2
		rm -rf "$env"
		micromamba create --quiet --yes --prefix "$env" --override-channels --channel conda-forge "$@" >&2
		echo "$*" >"$env/.packages"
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

case ${1:-} in
kube-apiserver | kubectl)
	if [[ -n ${KUBEBUILDER_ASSETS:-} ]]; then
		echo "$KUBEBUILDER_ASSETS"
	elif command -v micromamba >/dev/null; then
		conda control-plane kubernetes-server=1.34 kubernetes-client=1.34 etcd
	else
		go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 use 1.34.x --bin-dir "$cache/envtest" -p path
		echo
	fi
	;;
buildah) on_path "$1" "install it from your system's packages" ;;
dot) on_path "$1" Graphviz 2>/dev/null || program "$1" graphviz ;;
golangci-lint) program "$1" golangci-lint=2.12.2 ;;
helm) program "$1" kubernetes-helm=4 ;;
kustomize) program "$1" kustomize=5 ;;
moto_server) program "$1" moto=5.1 flask flask-cors ;;
promtool) on_path "$1" "install Debian's prometheus package (conda-forge's has no promtool)" ;;
tofu) program "$1" opentofu terraform-provider-aws ;;
*)
	echo "usage: $0 kube-apiserver|kubectl|buildah|dot|golangci-lint|helm|kustomize|moto_server|promtool|tofu" >&2
	exit 2
	;;
esac
