#!/bin/sh
# Gives the apt of Debian's image the host's way to the mirror. customize.sh takes the private parts away.
set -eu
recipe=$(dirname "$0")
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
