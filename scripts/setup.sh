#!/usr/bin/env bash
# Installs the Debian 12 packages that accel needs and that are missing.
set -euo pipefail

build=(build-essential clang meson ninja-build pkg-config
	libbpf-dev libcmocka-dev libdpdk-dev libinih-dev libmnl-dev libnuma-dev libsodium-dev)
test_hosts=(ethtool iproute2 iputils-ping nftables python3 python3-pytest tcpdump util-linux)
workloads=(redis-server redis-tools)
linters=(clang-format clang-tidy flake8 git mypy shellcheck)

usage() {
	echo "usage: scripts/setup.sh [--linters]"
	echo "Installs what building, testing and comparing need; with --linters, what .ci/run needs too."
}

wanted=("${build[@]}" "${test_hosts[@]}" "${workloads[@]}")
for argument; do
	case $argument in
	--linters) wanted+=("${linters[@]}") ;;
	-h | --help) usage && exit 0 ;;
	*) usage >&2 && exit 2 ;;
	esac
done

if ! command -v apt-get >/dev/null; then
	echo "setup.sh: apt-get is missing; install the equivalents of: ${wanted[*]}" >&2
	exit 1
fi

missing=()
for package in "${wanted[@]}"; do
	state=$(dpkg-query --show --showformat '${db:Status-Status} ' "$package" 2>/dev/null || true)
	[[ " $state" == *" installed "* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
"${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=120 update
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
	apt-get -qq -o DPkg::Lock::Timeout=120 install --no-install-recommends "${missing[@]}"
