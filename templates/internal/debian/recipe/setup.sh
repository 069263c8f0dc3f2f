#!/bin/sh
# Gives the build's apt the host's way to the mirror. customize.sh takes it away.
set -eu
umask 077
printf '%s' "$SBX_APT_CONFIG" >"$1/etc/apt/apt.conf.d/00host"
printf '%s' "$SBX_APT_AUTH" >"$1/etc/apt/auth.conf"
