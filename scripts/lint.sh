#!/usr/bin/env bash
# Runs every linter over the tracked files. clang-tidy needs a compiled build directory.
# usage: scripts/lint.sh [BUILD_DIRECTORY]
set -euo pipefail

cd "$(dirname "$(realpath "$0")")/.."
build=${1:-build}
failed=()

check() {
	local name=$1
	shift
	echo "== $name"
	"$@" || failed+=("$name")
}

# Keeps one compile command for each file. Otherwise clang-tidy would check a file once for each
# program that it is built into.
list_files_once() {
	mkdir -p "$build/tidy"
	/usr/bin/python3 -c 'import json, sys
json.dump(list({entry["file"]: entry for entry in json.load(sys.stdin)}.values()), sys.stdout)' \
		<"$build/compile_commands.json" >"$build/tidy/compile_commands.json"
}

# sed drops run-clang-tidy's noise: colours, each command, and counts of hidden warnings.
tidy() {
	list_files_once || return
	run-clang-tidy -quiet -extra-arg=-Wno-unknown-warning-option -p "$build/tidy" \
		-j "$(nproc)" 2>&1 |
		sed -E 's/\x1b\[[0-9;]*m//g; /^clang-tidy|^[0-9]+ warnings? generated/d' |
		tee "$build/tidy.log" &&
		! grep -Eq '(warning|error): ' "$build/tidy.log"
}

c_files=$(git ls-files '*.c' '*.h')
shell_files=$(git ls-files '*.sh' .ci/run)
check clang-format xargs clang-format --dry-run --Werror <<<"$c_files"
check shellcheck xargs shellcheck <<<"$shell_files"
check flake8 /usr/bin/python3 -m flake8 scripts tests
check mypy /usr/bin/python3 -m mypy --strict scripts
check layers /usr/bin/python3 scripts/layers.py
check clang-tidy tidy

if ((${#failed[@]})); then
	echo "lint.sh: failed: ${failed[*]}" >&2
	exit 1
fi
