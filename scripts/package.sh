#!/usr/bin/env bash
# Builds the Debian package, in a copy of the tree.
set -euo pipefail

repository=$(dirname "$(realpath "$0")")/..
output=$(realpath "$repository")/build-package
prebuilt=

usage() {
	echo "usage: scripts/package.sh [--output DIRECTORY] [--from-build DIRECTORY]"
	echo "Builds accel's Debian package, and prints its path. It installs nothing."
	echo "  --output DIRECTORY      where the package goes (build-package)"
	echo "  --from-build DIRECTORY  pack that compiled build as it is, and compile nothing"
}

die() {
	echo "package.sh: $*" >&2
	exit 1
}

while (($#)); do
	case $1:$# in
	-h:* | --help:*) usage && exit 0 ;;
	*:1) usage >&2 && exit 2 ;;
	--output:*) output=$(realpath --canonicalize-missing "$2") ;;
	--from-build:*) prebuilt=$(realpath --canonicalize-missing "$2") ;;
	*) usage >&2 && exit 2 ;;
	esac
	shift 2
done

cd "$repository"
command -v dh >/dev/null || die "debhelper is missing; run scripts/setup.sh --no-tests"
version=$(sed -n "s/^  version: '\(.*\)',$/\1/p" meson.build)
[[ $(head -1 debian/changelog) == "accel ($version)"* ]] ||
	die "meson.build has version $version; add an entry for it to debian/changelog"
if [[ $prebuilt ]]; then
	listing=$prebuilt/meson-info/intro-installed.json
	[[ -e $listing ]] || die "$prebuilt is not a meson build directory; run scripts/build.sh"
	grep -q '"/usr/sbin/acceld"' "$listing" ||
		die "$prebuilt has another prefix; run: meson setup --reconfigure --prefix=/usr $prebuilt"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/accel" "$output"
cp -r common ctl debian docs fastpath packaging shim slowpath wlog meson.build meson_options.txt \
	CHANGELOG.md README.md "$work/accel"
cd "$work/accel"
if [[ $prebuilt ]]; then
	ACCEL_PREBUILT=$prebuilt DEB_RULES_REQUIRES_ROOT=no debian/rules binary >&2
else
	dpkg-buildpackage --build=binary --no-sign >&2
fi

cd "$work"
mv ./*.deb "$output"
echo "$output/accel_${version}_$(dpkg --print-architecture).deb"
