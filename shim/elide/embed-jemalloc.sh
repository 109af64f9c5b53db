#!/usr/bin/env bash
# Makes an object of jemalloc that shares no name with the program, and has no constructor.
# The shared library would replace the program's malloc, and cannot be loaded late: its
# thread-local storage is static.
# usage: embed-jemalloc.sh OUTPUT SYMBOLS OBJCOPY COMPILER...
set -euo pipefail

output=$1 symbols=$2 objcopy=$3
compiler=("${@:4}")

archive=$("${compiler[@]}" -print-file-name=libjemalloc_pic.a)
if [[ ! -e $archive ]]; then
	echo "libjemalloc_pic.a is missing; install libjemalloc-dev" >&2
	exit 1
fi

# Only the profiler uses these, and it is off. They would bring in libm and libgcc_s.
unused=()
for name in exp log round _Unwind_Backtrace _Unwind_GetIP; do
	unused+=("--redefine-sym=$name=pool_unused_$name" "--weaken-symbol=pool_unused_$name")
done

"${compiler[@]}" -r -nostdlib -Wl,-u,mallocx -o "$output" "$archive"
"$objcopy" --redefine-syms="$symbols" "${unused[@]}" --remove-section=.init_array "$output"
"$objcopy" --wildcard --keep-global-symbol='pool_*' "$output"
