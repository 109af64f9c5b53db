#!/usr/bin/env bash
# Searches all states of a spin model, and reports in TAP. The model must hold, and must break an
# assertion in each wrong variant that it names with WRONG(name).
# usage: tests/model/check.sh MODEL [-DNAME=VALUE...]
set -euo pipefail

model=$(realpath "$1")
if ! command -v spin >/dev/null; then
	echo "1..1"
	echo "ok 1 # SKIP spin is not installed; run scripts/setup.sh"
	exit 0
fi

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
cp "$model" model.pml
spin "${@:2}" -a model.pml >&2
# Nearly every step of a model is global, so partial order reduction would gain nothing.
cc -O1 -w -DSAFETY -DNOREDUCE -o pan pan.c

mapfile -t variants < <(grep -v '^#define' model.pml | grep -oP 'WRONG\(\K\w+' | sort -u)
echo "1..$((1 + ${#variants[@]}))"

# -E: the model judges its own end states. -b: a search that is cut short at its depth is an error.
search() {
	VARIANT=$1 ./pan -E -b -n -m100000 -w22 >log || true
}

status=0
fail() {
	echo "not ok $1"
	cat log >&2
	status=1
}

search none
if grep -q 'errors: 0$' log && ! grep -q 'Search not completed' log; then
	echo "ok 1 the model holds in $(grep -oP '\d+(?= states, stored)' log) states"
else
	fail "1 the model holds"
fi

number=1
for variant in "${variants[@]}"; do
	number=$((number + 1))
	search "$variant"
	if broken=$(grep -oP 'assertion violated \K.*(?= \(at depth)' log); then
		echo "ok $number $variant breaks $broken"
	else
		fail "$number $variant breaks an assertion"
	fi
done
exit "$status"
