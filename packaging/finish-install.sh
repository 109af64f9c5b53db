#!/bin/sh
# The steps of `meson install` that depend on what is there already.
# usage: finish-install.sh DEFAULT_CONFIG CONFIG system|private
set -eu

config=${DESTDIR:-}$2
if [ -e "$config" ] || [ -L "$config" ]; then
	echo "Keeping $config"
else
	echo "Installing $config"
	install -D --mode=644 "$1" "$config"
fi

# A staged or private installation changes nothing outside its folder.
[ -z "${DESTDIR:-}" ] && [ "$3" = system ] && [ "$(id -u)" = 0 ] || exit 0
PATH=$PATH:/usr/sbin:/sbin
getent group accel >/dev/null || groupadd --system accel
ldconfig
[ ! -d /run/systemd/system ] || systemctl daemon-reload
