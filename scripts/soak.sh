#!/usr/bin/env bash
# Runs mixed programs through faults for a long time. See --help; the logic is in scripts/soak/.
set -euo pipefail

scripts=$(dirname "$(realpath "$0")")
soak=(env PYTHONPATH="$scripts" /usr/bin/python3 -B -P -m soak "$@")

"${soak[@]}" --check-options || exit
[[ " $* " != *" -h "* && " $* " != *" --help "* ]] || exit 0
if [[ -z ${ACCEL_BUILD:-} ]]; then
	"$scripts/setup.sh" >&2
	"$scripts/build.sh" >&2
fi
((EUID == 0)) || soak=(sudo env ACCEL_BUILD="${ACCEL_BUILD:-}" "${soak[@]}")
exec "${soak[@]}"
