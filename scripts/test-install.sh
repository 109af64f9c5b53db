#!/usr/bin/env bash
# Clones this repository, builds the package and a meson build from nothing, and tests both.
set -euo pipefail

repository=$(realpath "$(dirname "$(realpath "$0")")/..")

if (($#)); then
	echo "usage: scripts/test-install.sh"
	echo "Builds the last commit twice from a clone, as a package and for 'meson install'. Each is"
	echo "installed into an overlay, not on this machine. It uses sudo when not run as root."
	[[ $1 == -h || $1 == --help ]] && exit 0 || exit 2
fi

"$repository/scripts/setup.sh" --no-tests
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "file://$repository" "$work/accel"
cd "$work/accel"

package=$(scripts/package.sh --output "$work")
meson setup build -Dtests=disabled
meson compile -C build

as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" env ACCEL_BUILD="$PWD/build" ACCEL_PACKAGE="$package" \
	/usr/bin/python3 -B -m pytest --junitxml="$work/report.xml" tests/e2e/packaging/test_install.py
CI=true /usr/bin/python3 scripts/tally.py "$work/report.xml"
echo "passed: $(git rev-parse --short HEAD)"
