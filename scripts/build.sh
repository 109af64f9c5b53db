#!/usr/bin/env bash
# Configures and compiles a build directory. With CI=true, warnings are errors.
# usage: scripts/build.sh [DIRECTORY [TARGET [MESON_OPTION...]]]
set -euo pipefail

cd "$(dirname "$(realpath "$0")")/.."
directory=${1:-build}
target=${2:-all}
options=("${@:3}")
[[ ${CI:-} != true ]] || options+=(-Dwerror=true)

echo "Building $target in $directory/"
if [[ ! -e $directory/build.ninja ]]; then
	meson setup "$directory" "${options[@]}"
elif ((${#options[@]})); then
	meson configure "$directory" "${options[@]}"
fi
ninja -C "$directory" "$target"
