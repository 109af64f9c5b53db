#!/usr/bin/env bash
# Tests accel on Debian's own kernels and systemd, under QEMU. The stage `interfaces` drives a small
# guest from tests/small_vm/. The others install the package in a whole Debian, and run tests/vm/ there.
set -euo pipefail

repository=$(realpath "$(dirname "$(realpath "$0")")/..")
cache=/var/cache/accel-vm
build=$repository/build
package=
cpus=2
limit=
stages=()
pytest_options=()

suite=bookworm
# virtio-net has zero-copy AF_XDP from Linux 6.13 on.
new_kernel_suite=trixie-backports
guest_packages="linux-image-amd64, systemd-sysv, dbus, udev, kmod, procps, iproute2, ethtool,
	nftables, python3-pytest, libcmocka0, libjemalloc2, libpmem1, redis-server,
	dpdk, librte-net-e1000-23, librte-net-virtio23"
test_programs=(tests/sockets/socket-suite tests/elision/elision-suite
	tests/elision/elision-model-{glibc,shared-jemalloc,static-jemalloc} tests/files/{file-calls,kill-at})

# What pytest runs in each stage, and for how many seconds at most.
declare -A tests=([systemd]=tests/vm/test_systemd.py [pci]=tests/vm/test_pci.py
	[xdp]=tests/vm/test_xdp.py
	[sockets]=tests/e2e/shim/test_socket_suite.py
	[elision]=tests/e2e/elide/test_elision.py [persistence]=tests/e2e/persist)
declare -A limits=([interfaces]=900 [systemd]=900 [pci]=900 [xdp]=900
	[sockets]=7200 [elision]=3600 [persistence]=3600)
image_limit=1800

usage() {
	cat <<-END
		usage: scripts/test-vm.sh [OPTION...] [STAGE...] [-- PYTEST_OPTION...]
		Boots Debian 12 under QEMU's software emulation, once for each stage, with no network to
		the outside. It uses sudo when not run as root. Without a stage, it runs them all.

		  image        only make the guest's disk, from the mirror in this host's apt settings
		  interfaces   --interface on a bond, a VLAN and an e1000e, with tc and XDP. It needs no
		               disk and no package, has one CPU, and boots in seconds
		  systemd      the package with Debian's redis-server.service: restart, upgrade, removal
		  pci          emulated NICs bound to DPDK, with an IOMMU and huge pages
		  xdp          zero-copy AF_XDP on a virtio NIC, with the kernel of $new_kernel_suite
		  sockets      the socket suite
		  elision      the elision suite
		  persistence  the write log

		  --package FILE     the package to test (default: scripts/package.sh builds one)
		  --build DIRECTORY  where the test programs are compiled (build)
		  --cache DIRECTORY  for the disk, and each stage's logs ($cache)
		  --cpus N           the guest's CPUs ($cpus)
		  --limit SECONDS    the longest that a stage may take (900; 3600 or 7200 for a suite)
	END
}

die() {
	echo "test-vm.sh: $*" >&2
	exit 1
}

refuse() {
	echo "test-vm.sh: cannot use '$1'; see --help" >&2
	exit 2
}

read_arguments() {
	while (($#)); do
		case $1 in
		-h | --help) usage && exit 0 ;;
		image | interfaces | systemd | pci | xdp | sockets | elision | persistence)
			stages+=("$1") && shift && continue
			;;
		--) pytest_options=("${@:2}") && break ;;
		--cpus | --limit) [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || refuse "$1 ${2:-}" ;;&
		--cpus) cpus=$2 ;;
		--limit) limit=$2 ;;
		--package | --build | --cache) [[ ${2:-} ]] || refuse "$1" ;;&
		--package) package=$(realpath --canonicalize-existing "$2") ;;
		--build) build=$(realpath --canonicalize-missing "$2") ;;
		--cache) cache=$(realpath --canonicalize-missing "$2") ;;
		*) refuse "$1" ;;
		esac
		shift 2
	done
	((${#stages[@]})) || stages=(interfaces systemd pci xdp sockets elision persistence)
}

# As lines of a sources.list: the release itself first, then its updates.
host_sources() {
	# shellcheck disable=SC2016 # these are apt's variables
	apt-get indextargets --format '$(CODENAME) $(REPO_URI) $(RELEASE)' 'Origin: Debian' \
		'Component: main' | LC_ALL=C sort -u |
		awk -v suite=$suite 'index($1, suite) == 1 && $1 !~ /backports/ { print "deb", $2, $3, "main" }'
}

in_root() {
	timeout $image_limit unshare --mount --pid --fork --kill-child --mount-proc="$cache/root/proc" \
		chroot "$cache/root" env DEBIAN_FRONTEND=noninteractive LC_ALL=C "$@"
}

bootstrap() {
	local root=$cache/root sources mirror
	sources=$(host_sources)
	read -r _ mirror _ <<<"$sources"
	[[ $mirror ]] || die "apt knows no mirror of Debian 12; add one, and run apt-get update"

	rm -rf --one-file-system "$root"
	# The namespace takes debootstrap's mounts away, however it ends.
	timeout $image_limit unshare --mount debootstrap --variant=minbase $suite "$root" "$mirror"
	echo "$sources" >"$root/etc/apt/sources.list"
	apt-config dump | grep -E '^Acquire::https?::Proxy' >"$root/etc/apt/apt.conf.d/proxy" || true
	cp /etc/hosts "$root/etc/hosts"
	echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
	echo guest >"$root/etc/hostname"
	# A full initramfs takes minutes to make, and to unpack under emulation.
	mkdir -p "$root/etc/initramfs-tools/conf.d"
	echo MODULES=list >"$root/etc/initramfs-tools/conf.d/small"
	mkdir -p "$root/usr/share/initramfs-tools/modules.d"
	printf '%s\n' virtio_pci virtio_blk ext4 >"$root/usr/share/initramfs-tools/modules.d/disk"
	touch "$cache/bootstrapped"
}

# The guest gets only the libraries that the package asks for, so a missing dependency shows.
make_image() {
	local root=$cache/root wanted=${guest_packages//$'\n\t'/ }
	[[ -z $package ]] || wanted+=", $(dpkg-deb --field "$package" Depends)"
	[[ ! -e $cache/disk.wanted || $(<"$cache/disk.wanted") != "$wanted"* ]] || return 0

	echo "== making the guest's disk in $cache"
	rm -f "$cache/disk.wanted" "$cache/disk.img"
	[[ -e $cache/bootstrapped ]] || bootstrap
	printf '#!/bin/sh\nexit 101\n' | install --mode=755 /dev/stdin "$root/usr/sbin/policy-rc.d"
	in_root apt-get -qq update
	in_root apt-get -qq satisfy --no-install-recommends "$wanted"
	in_root apt-get clean
	rm "$root/usr/sbin/policy-rc.d"
	cat >"$root/etc/systemd/system/job.service" <<-END
		[Unit]
		After=multi-user.target
		Wants=multi-user.target
		SuccessAction=poweroff-immediate
		FailureAction=poweroff-immediate
		[Service]
		ExecStart=/bin/sh -c 'mkdir /job && cd /job && tar -xf /dev/vdb && exec sh run'
		StandardOutput=file:/dev/ttyS1
		LimitNOFILE=1024:524288
		TasksMax=infinity
	END
	write_disk
	echo "$wanted" >"$cache/disk.wanted"
}

write_disk() {
	rm -f "$cache/disk.img"
	mke2fs -q -t ext4 -d "$cache/root" "$cache/disk.img" 4G
}

# Its packages ask for a later Debian, so they are only unpacked.
add_new_kernel() {
	local mirror
	[[ ! -e $cache/new-kernel ]] || return 0
	echo "== adding the kernel of $new_kernel_suite"
	read -r _ mirror _ < <(host_sources)
	rm -rf "$cache/root/new-kernel"
	mkdir -p "$cache/root/new-kernel/lists/partial"
	echo "deb $mirror $new_kernel_suite main" >"$cache/root/new-kernel/sources.list"
	in_root bash -es <<-'END'
		cd /new-kernel
		apt=(-o Dir::Etc::SourceList=/new-kernel/sources.list -o Dir::State::Lists=/new-kernel/lists
			-o APT::Sandbox::User=root)
		apt-get "${apt[@]}" -qq update
		release=$(apt-cache "${apt[@]}" depends linux-image-cloud-amd64 |
			sed -n 's/.*Depends: linux-image-//p')
		apt-get "${apt[@]}" -qq download linux-{base,binary,modules}-"$release"
		for file in *.deb; do dpkg-deb --extract "$file" /; done
		cp "/usr/lib/modules/$release/vmlinuz" .
		cp "/usr/lib/modules/$release/config" "/boot/config-$release"
		depmod "$release"
		mkinitramfs -o initrd.img "$release"
	END
	write_disk
	ln -s root/new-kernel "$cache/new-kernel"
}

# The small guest needs only the kernel and its modules, so this host just unpacks their package.
add_stock_kernel() {
	local release
	[[ ! -e $cache/stock-kernel ]] || return 0
	release=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: linux-image-//p')
	[[ $release == 6.1.* ]] || die "apt offers no kernel of Debian 12; run apt-get update"
	echo "== unpacking Linux $release in $cache"
	(cd "$work" && apt-get -qq -o APT::Sandbox::User=root download "linux-image-$release")
	dpkg-deb --extract "$work/linux-image-$release"_*.deb "$work/kernel"
	depmod --basedir "$work/kernel" "$release"
	mv "$work/kernel" "$cache/stock-kernel"
}

run_small_guest() {
	ACCEL_BUILD=$build ACCEL_VM_KERNEL=$cache/stock-kernel \
		timeout --foreground --signal=INT "${limit:-${limits[interfaces]}}" \
		/usr/bin/python3 -B -m pytest --verbose --tb=short --durations=5 \
		"$repository/tests/small_vm" "${pytest_options[@]}" | tee "$cache/interfaces.log"
}

# The second disk is an archive: the package, the tests, and what to run.
make_job() {
	local stage=$1 job=$work/$1 programs=()
	mkdir "$job"
	cp "$package" "$job/accel.deb"
	echo "LIMIT=${limit:-${limits[$stage]}} sh tests/vm/run.sh ${tests[$stage]} ${pytest_options[*]@Q}" >"$job/run"
	if [[ ${tests[$stage]} == tests/e2e/* ]]; then
		"$repository/scripts/build.sh" "$build" suites
		"$repository/scripts/build.sh" "$build" file-programs
		programs=(-C "$build" "${test_programs[@]}")
	fi
	tar -cf "$job.tar" -C "$job" . -C "$repository" pytest.ini scripts/{lab,tally.py} \
		tests/{e2e,elision,vm} "${programs[@]}"
}

# One NIC for each of DPDK's drivers, and one for the client, on a hub that leads nowhere else.
network_of() {
	[[ $1 == pci || $1 == xdp ]] || return 0
	# With no IOMMU, pages that are apart in physical memory are apart for the NIC too.
	if [[ $1 == pci ]]; then
		echo -device intel-iommu,intremap=on,aw-bits=48
		echo -netdev hubport,id=e1000e,hubid=0 -device e1000e,netdev=e1000e,addr=0x10,romfile=
	fi
	echo -netdev hubport,id=virtio,hubid=0 \
		-device virtio-net-pci,netdev=virtio,addr=0x11,romfile=,disable-legacy=on,iommu_platform=on
	echo -netdev hubport,id=client,hubid=0 -device virtio-net-pci,netdev=client,addr=0x12,romfile=
}

run_stage() {
	local stage=$1 log=$cache/$1.log kernel=$cache/root network
	local options="root=/dev/vda rw console=ttyS0 quiet panic=-1 intel_iommu=on accel.test_guest"
	# Emulation makes the defences against speculation, and any clock but the TSC, very dear.
	options+=" mitigations=off tsc=reliable systemd.unit=job.service"
	# Each case is a new process, and QEMU translates code again for each address that it runs at.
	[[ ${tests[$stage]} != tests/e2e/* ]] || options+=" norandmaps init_on_alloc=0"
	options+=$(printf ' systemd.mask=%s' {timers,getty}.target {e2scrub_reap,systemd-logind}.service)
	[[ $stage != xdp ]] || kernel=$cache/new-kernel
	read -ra network <<<"$(network_of "$stage" | xargs)"

	timeout --foreground "${limit:-${limits[$stage]}}" qemu-system-x86_64 \
		-machine q35 -accel tcg -cpu Westmere -smp "$cpus" -m 4G \
		-nodefaults -display none -no-reboot "${network[@]}" \
		-kernel "$kernel/vmlinuz" -initrd "$kernel/initrd.img" \
		-append "$options" \
		-drive "file=${cache//,/,,}/disk.img,format=raw,if=virtio,snapshot=on" \
		-drive "file=${work//,/,,}/$stage.tar,format=raw,if=virtio,readonly=on" \
		-serial "file:$cache/$stage.console" -serial stdio </dev/null | tee "$log" || true
	grep -q '^guest: status 0\s*$' "$log"
}

read_arguments "$@"
((EUID == 0)) || exec sudo "$0" "$@"
[[ $(dpkg --print-architecture) == amd64 ]] || die "the guest is amd64, and so must this host be"
"$repository/scripts/setup.sh" --no-tests --vm
mkdir -p "$cache"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [[ ${stages[*]} != interfaces ]]; then
	[[ $package || ${stages[*]} == image ]] || package=$("$repository/scripts/package.sh" --output "$work")
	make_image
fi

failed=()
for stage in "${stages[@]}"; do
	[[ $stage != image ]] || continue
	echo "== $stage"
	if [[ $stage == interfaces ]]; then
		add_stock_kernel
		"$repository/scripts/build.sh" "$build" small-guest-programs
		run_small_guest || failed+=("$stage")
	else
		[[ $stage != xdp ]] || add_new_kernel
		make_job "$stage"
		run_stage "$stage" || failed+=("$stage")
	fi
done
((${#failed[@]} == 0)) || die "failed, or ran out of time: ${failed[*]}; the logs are in $cache"
echo "passed: ${stages[*]}"
