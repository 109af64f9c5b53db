#!/usr/bin/env bash
# Runs a unit test program for meson, which reads its results as TAP.
# usage: tests/unit/tap.sh PROGRAM [PATTERN]
set -euo pipefail

# cmocka 1.1.5 reports a skip as "not ok", which meson counts as a failure.
CMOCKA_MESSAGE_OUTPUT=TAP "$@" | sed -E 's/^not (ok [0-9]+ # SKIP)/\1/'
