#!/bin/sh
# Makes $1 the login shell of the user $2. Not every image has chsh or usermod.
set -eu
if ! shell=$(command -v "$1") || [ ! -x "$shell" ]; then
	echo "the image has no $1" >&2
	exit 1
fi
found=
passwd=
while IFS=: read -r name password uid gid comment home old || [ -n "$name" ]; do
	if [ "$name" = "$2" ] || [ "$uid" = "$2" ]; then
		old=$shell found=yes
	fi
	[ -z "$name" ] || passwd="$passwd$name:$password:$uid:$gid:$comment:$home:$old
"
done </etc/passwd
if [ -z "$found" ]; then
	echo "/etc/passwd has no user $2" >&2
	exit 1
fi
printf %s "$passwd" >/etc/passwd
grep -qsxF "$shell" /etc/shells || echo "$shell" >>/etc/shells
