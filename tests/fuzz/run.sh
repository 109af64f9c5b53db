#!/usr/bin/env bash
# Runs one target from its seeds. New inputs go to $CORPUS if that is set, and are dropped if not.
# An input that fails is left beside the program.
# usage: tests/fuzz/run.sh PROGRAM [LIBFUZZER_OPTION...]
set -euo pipefail

program=$1
seeds=$(dirname "$(realpath "$0")")/seeds/${program##*fuzz_}.base64
if [[ -z ${CORPUS:-} ]]; then
	CORPUS=$(mktemp -d)
	trap 'rm -r "$CORPUS"' EXIT
fi

# Each line is one input.
mkdir -p "$CORPUS"
number=0
while read -r line; do
	base64 --decode <<<"$line" >"$CORPUS/seed-$number"
	number=$((number + 1))
done <"$seeds"

# libFuzzer's own status for a finding is 77, which meson takes for a skip.
export UBSAN_OPTIONS=print_stacktrace=1
"$program" -max_len=1024 -len_control=0 -entropic_scale_per_exec_time=1 -timeout=60 \
	-error_exitcode=1 -print_funcs=0 -artifact_prefix="$program-" "${@:2}" "$CORPUS"
