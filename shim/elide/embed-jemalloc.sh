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

# Only the profiler and the report at exit use these, and both are off. They would bring in libm,
# libgcc_s and the start files.
unused=()
for name in exp log round _Unwind_Backtrace _Unwind_GetIP atexit; do
	unused+=("--redefine-sym=$name=pool_unused_$name" "--weaken-symbol=pool_unused_$name")
done

"${compiler[@]}" -r -nostdlib -Wl,-u,mallocx -o "$output" "$archive"
"$objcopy" --redefine-syms="$symbols" "${unused[@]}" --remove-section=.init_array "$output"
# The linker sorts these after the shim's own, which stay together on few pages.
"$objcopy" --rename-section={.text=.text.pool,.text.unlikely=.text.pool_cold,.bss=.bss.sparse} "$output"
"$objcopy" --wildcard --keep-global-symbol='pool_*' --weaken-symbol=pool_message "$output"
