#!/usr/bin/env bash
# Installs the Debian 12 packages that accel needs and that are missing.
set -euo pipefail

build=(bpftool build-essential clang debhelper meson ninja-build pkg-config
	libbpf-dev libcmocka-dev libdpdk-dev libinih-dev libmnl-dev libnuma-dev
	libpcap-dev libpmem-dev libsodium-dev libxxhash-dev)
test_hosts=(e2fsprogs ethtool iproute2 iptables iputils-ping nftables python3 python3-pytest
	python3-pytest-xdist tcpdump util-linux)
workloads=(iperf3 libmemcached-tools linux-perf memcached nginx postgresql-15 redis-server
	redis-tools wrk)
tested_programs=(cargo curl golang-1.19-go haproxy libfaketime libjemalloc-dev
	libpython3.11-testsuite librust-async-io-dev libseccomp2 libtcmalloc-minimal4 liburing2 nodejs
	openjdk-17-jdk-headless openssh-client openssh-server openssl python3-uvicorn socat vsftpd)
fuzzers=(libclang-rt-dev)
model_checker=(spin)
virtual_machine=(cpio debootstrap kmod qemu-system-x86)
linters=(clang-format clang-tidy flake8 git mypy shellcheck)

usage() {
	echo "usage: scripts/setup.sh [--no-tests] [--linters] [--vm]"
	echo "Installs what building, comparing and testing need. It starts and enables no service."
	echo "  --no-tests   leave out the programs that only the tests run"
	echo "  --linters    add what .ci/run needs"
	echo "  --vm         add what scripts/test-vm.sh needs"
}

wanted=("${build[@]}" "${fuzzers[@]}" "${model_checker[@]}" "${test_hosts[@]}" "${workloads[@]}")
for argument; do
	case $argument in
	--no-tests) tested_programs=() ;;
	--vm) wanted+=("${virtual_machine[@]}") ;;
	--linters) wanted+=("${linters[@]}") ;;
	-h | --help) usage && exit 0 ;;
	*) usage >&2 && exit 2 ;;
	esac
done
wanted+=("${tested_programs[@]}")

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

# Debian starts a server when it is installed, and at each boot, but these servers are only for the
# test hosts. So policy-rc.d forbids the start, and services that become enabled are disabled again.
policy=/usr/sbin/policy-rc.d
own_policy=false

enabled_services() {
	find /etc/systemd/system/multi-user.target.wants -type l -printf '%f\n' 2>/dev/null | sort || true
}

restore_services() {
	! $own_policy || "${as_root[@]}" rm -f "$policy"
	command -v systemctl >/dev/null || return 0
	comm -13 <(echo "$enabled_before") <(enabled_services) |
		xargs --no-run-if-empty "${as_root[@]}" systemctl --quiet disable
}

enabled_before=$(enabled_services)
trap restore_services EXIT
if [[ ! -e $policy ]]; then
	own_policy=true
	printf '#!/bin/sh\nexit 101\n' | "${as_root[@]}" install --mode=755 /dev/stdin "$policy"
fi

echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
"${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=120 update
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
	apt-get -qq -o DPkg::Lock::Timeout=120 install --no-install-recommends "${missing[@]}"
