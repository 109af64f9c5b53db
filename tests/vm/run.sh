#!/bin/sh
# The guest's job: installs the package, and gives its arguments to pytest. LIMIT is in seconds.
set -u

run() {
	grep -qw accel.test_guest /proc/cmdline || {
		echo "run.sh: this changes the whole machine; use scripts/test-vm.sh" >&2
		return 1
	}
	dpkg --force-unsafe-io --install accel.deb >/dev/null || return
	# The suites find the installed programs, and their own under tests/, as in a build directory.
	ln -s /usr/sbin/acceld /usr/bin/accelctl /usr/lib/*/libaccel.so . || return
	case $1 in
	*/test_elision.py | */test_xdp.py | */persist) export LAB_SLOWNESS=10 ;;
	# One case makes 4,000 connections, at some 25 a second.
	*/test_socket_suite.py) export LAB_SLOWNESS=30 ;;
	esac
	# Interrupted before the host's limit, pytest still says why the tests so far have failed.
	left=$((LIMIT - $(cut -d. -f1 /proc/uptime) - 30))
	ACCEL_BUILD=$PWD timeout --signal=INT $((left > 0 ? left : 1)) \
		python3 -B -m pytest -p tests.vm.progress --verbose --color=no --tb=short --durations=20 \
		--junitxml=report.xml "$@" || return
	# As in CI, a test that skipped counts as failed.
	CI=true python3 scripts/tally.py report.xml
}

echo "guest: Linux $(uname -r), $(systemctl --version | head -1), $(nproc) CPUs"
run "$@"
echo "guest: status $?"
# The machine goes off as this ends, and the serial line is slow.
stty sane <&1
