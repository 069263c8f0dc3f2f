#!/bin/sh
# Turns Debian's own image into the template. The arguments are the packages.
set -eu
recipe=$(dirname "$0")
export DEBIAN_FRONTEND=noninteractive

# These keep a container small and quiet. A workspace wants apt's index, and its services.
rm -f /etc/apt/apt.conf.d/docker-* /etc/dpkg/dpkg.cfg.d/docker*
install -m 644 "$recipe/dpkg.cfg" /etc/dpkg/dpkg.cfg.d/sbx
echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/build
if [ -s "$recipe/sources.list" ]; then
	rm -f /etc/apt/sources.list.d/debian.sources
	install -m 644 "$recipe/sources.list" /etc/apt/sources.list
fi
install -m 600 "$recipe/auth.conf" /etc/apt/auth.conf
{
	echo 'Acquire::Retries "3"; Acquire::Languages "none";'
	if [ -s "$recipe/authorities.pem" ]; then
		echo "Acquire::https::CaInfo \"$recipe/authorities.pem\";"
	fi
} >/etc/apt/apt.conf.d/00host

apt-get update --error-on=any
apt-get install --yes --no-install-recommends "$@"
rm -f /usr/sbin/policy-rc.d
sh "$recipe/customize.sh" /
