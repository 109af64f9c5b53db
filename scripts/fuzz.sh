#!/usr/bin/env bash
# Builds the fuzz targets with clang, ASan and UBSan, and runs them side by side.
set -euo pipefail

cd "$(dirname "$(realpath "$0")")/.."
build=${FUZZ_BUILD:-build-fuzz}
targets=(packets control arena ring)

usage() {
	cat <<-END
		usage: scripts/fuzz.sh [SECONDS] [TARGET]
		Fuzzes for SECONDS (60); 0 only builds. TARGET is one of: ${targets[*]} (all).
		Logs and the corpus, which later runs continue from, are kept in \$FUZZ_BUILD (build-fuzz).
		To run an input again: $build/tests/fuzz/fuzz_TARGET FILE
	END
}

seconds=60
chosen=("${targets[@]}")
for argument; do
	if [[ $argument =~ ^[0-9]+$ ]]; then
		seconds=$((10#$argument))
	elif [[ $argument =~ ^[a-z]+$ && " ${targets[*]} " == *" $argument "* ]]; then
		chosen=("$argument")
	elif [[ $argument == -h || $argument == --help ]]; then
		usage && exit 0
	else
		usage >&2 && exit 2
	fi
done

# Comparisons are not traced. Inputs hold offsets from the expected values, such as sequence
# numbers, so the operands of a comparison would not help the fuzzer to mutate them.
flags=(-fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp -fno-sanitize-recover=all
	"-fsanitize-coverage-ignorelist=$PWD/tests/fuzz/uncovered.txt")
CC=clang scripts/build.sh "$build" fuzz-targets -Dfuzz=true -Db_sanitize=address,undefined \
	-Db_lundef=false "-Dc_args=${flags[*]@Q}"
((seconds)) || exit 0

# Each run has a process group of its own, so that an interrupt can end all of it.
set -m
declare -A runs
trap 'jobs -pr | xargs -I{} kill -- -{}' EXIT
for target in "${chosen[@]}"; do
	CORPUS=$build/corpus/$target tests/fuzz/run.sh "$build/tests/fuzz/fuzz_$target" \
		-max_total_time="$seconds" >"$build/$target.log" 2>&1 &
	runs[$target]=$!
done
set +m

echo "Fuzzing for $seconds s: ${chosen[*]}"
status=0
for target in "${chosen[@]}"; do
	if wait "${runs[$target]}"; then
		sed -nE "s/^#([0-9]+)\sDONE +cov: ([0-9]+).*/$target: \1 runs, \2 edges, no fault/p" \
			"$build/$target.log"
	else
		tail -n 60 "$build/$target.log"
		echo "$target: failed; see $build/$target.log" >&2
		status=1
	fi
done
exit "$status"
