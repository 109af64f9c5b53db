#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test.
set -euo pipefail

cd "$(dirname "$(realpath "$0")")/.."

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
	echo "usage: scripts/test.sh [--quick | --long] [PYTEST_OPTION...]"
	echo "Runs the unit tests, plain and under ASan and UBSan, the fuzzers briefly, and then the"
	echo "end-to-end tests, which use sudo when not run as root. Those that are listed in"
	echo "tests/e2e/lock_checks.txt run once more, on a build that checks the order of locks."
	echo "Options such as '-k redis' go to pytest, which then runs one test at a time."
	echo "  --quick  run only the plain unit tests and the end-to-end tests that are listed in"
	echo "           tests/e2e/quick.txt, which touch every part: under three minutes once built"
	echo "  --long   run instead the tests that are too slow for CI: large counts, and then,"
	echo "           with no options for pytest, every stage of scripts/test-vm.sh under QEMU"
	exit 0
fi

as_root=()
((EUID == 0)) || as_root=(sudo)

selection=(tests/e2e)
tested_build=build

select_from() {
	mapfile -t selection < <(sed -n 's|^[^#]|tests/e2e/&|p' "tests/e2e/$1")
}

pytest() {
	"${as_root[@]}" env ACCEL_BUILD="$PWD/$tested_build" \
		/usr/bin/python3 -B -m pytest "${selection[@]}" "$@"
}

if [[ ${1:-} == --long ]]; then
	shift
	scripts/setup.sh --vm
	scripts/build.sh build
	status=0
	pytest -m long "$@" || status=$?
	if ((status == 5)); then
		echo "test.sh: no end-to-end test that is marked long was selected"
		status=0
	fi
	(($#)) || scripts/test-vm.sh || status=1
	exit "$status"
fi

scripts/setup.sh
scripts/build.sh build

# Each of meson's runs, as DIRECTORY:SUITE.
suites=(build:unit)
check_locks=false
if [[ ${1:-} == --quick ]]; then
	shift
	select_from quick.txt
else
	# The sanitizer build has the lock checks too, but its shim would elide nothing.
	if (($# == 0)); then
		check_locks=true
		scripts/build.sh build-lock-checks lock-check-programs -Dlock_checks=enabled \
			-Doptimization=1
	fi
	scripts/build.sh build-sanitize unit-tests -Db_sanitize=address,undefined
	FUZZ_BUILD=build-fuzz scripts/fuzz.sh 0
	suites+=(build-sanitize:unit build-fuzz:fuzz)
fi

reports=("${suites[@]/:*//meson-logs/testlog.junit.xml}")
rm -f "${reports[@]}" build/meson-logs/e2e*.junit.xml

# One suite's failure does not hide the next one's results.
status=0
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
for suite in "${suites[@]}"; do
	meson test -C "${suite%:*}" --no-rebuild --print-errorlogs --suite "${suite#*:}" || status=1
done

end_to_end() {
	reports+=("build/meson-logs/$1.junit.xml")
	pytest --junitxml="${reports[-1]}" "${@:2}" || status=1
}

in_two_rounds() {
	# The default scheduler would give several of the slowest tests to one worker.
	end_to_end "$1-side-by-side" -m 'side_by_side and not long' --numprocesses=4 --dist=loadgroup
	end_to_end "$1" -m 'not side_by_side and not long'
}

if (($#)); then
	end_to_end e2e -m 'not long' "$@"
else
	in_two_rounds e2e
fi

if $check_locks; then
	tested_build=build-lock-checks
	select_from lock_checks.txt
	in_two_rounds e2e-lock-checks
fi

/usr/bin/python3 scripts/tally.py "${reports[@]}" || status=1
exit "$status"
