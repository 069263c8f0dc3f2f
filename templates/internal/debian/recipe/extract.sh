#!/bin/sh
# Runs when the essential packages are unpacked, before dpkg installs them over
# those files. Filtering here is quicker than mmdebstrap's own --dpkgopt.
set -eu
root=$1
recipe=$(dirname "$0")
install -D -m 644 "$recipe/dpkg.cfg" "$root/etc/dpkg/dpkg.cfg.d/sbx"
echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/build"
for dir in doc info locale man; do
	rm -rf "${root:?}/usr/share/$dir"/*
done
