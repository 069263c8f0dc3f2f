#!/bin/sh
# Runs a feature's install.sh as the specification asks, from the feature's own
# directory, and then removes that.
set -e

home_of() {
	while IFS=: read -r name _ uid _ _ home _; do
		if [ "$name" = "${1%%:*}" ] || [ "$uid" = "${1%%:*}" ]; then
			echo "$home"
			return
		fi
	done </etc/passwd
}

cd "${0%/*}"
set -a
# shellcheck source=/dev/null
. ./devcontainer-features.env
# An earlier feature may have made these users.
_REMOTE_USER_HOME=$(home_of "$_REMOTE_USER")
_CONTAINER_USER_HOME=$(home_of "$_CONTAINER_USER")
set +a
./install.sh
cd /
rm -rf "${0%/*}"
rmdir "${0%/*/*}" 2>/dev/null || true
