#!/usr/bin/env bash
# Compares accel with Linux. See --help; the logic is in scripts/compare/.
set -euo pipefail

scripts=$(dirname "$(realpath "$0")")

dpkg-query --show --showformat '${db:Status-Status}' python3 2>/dev/null | grep -qx installed ||
	"$scripts/setup.sh" --no-tests >&2
PYTHONPATH=$scripts exec /usr/bin/python3 -B -P -m compare "$@"
