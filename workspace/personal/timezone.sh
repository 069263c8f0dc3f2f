#!/bin/sh
# Makes $1 the time zone of programs that do not get TZ, such as services.
set -eu
if [ ! -f "/usr/share/zoneinfo/$1" ]; then
	echo "the image has no time zone $1" >&2
	exit 1
fi
ln -sf "/usr/share/zoneinfo/$1" /etc/localtime
echo "$1" >/etc/timezone
