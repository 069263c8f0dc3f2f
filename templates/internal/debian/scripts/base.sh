#!/bin/sh
# Turns Debian's own image into the template. The arguments are the packages.
set -eu
recipe=$(dirname "$0")

# These keep a container small and quiet. A workspace wants apt's index, and its services.
rm -f /etc/apt/apt.conf.d/docker-* /etc/dpkg/dpkg.cfg.d/docker*
install -m 644 "$recipe/dpkg.cfg" /etc/dpkg/dpkg.cfg.d/sbx
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/build
sh "$recipe/mirror.sh"
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
rm -f /usr/sbin/policy-rc.d
sh "$recipe/customize.sh" /
