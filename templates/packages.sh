#!/bin/sh
# Installs its arguments with whichever package manager the image has.
set -eu
has() { command -v "$1" >/dev/null; }
if has apt-get; then
	# An image's third-party source may be dead, and the packages be in another.
	apt-get update || true
	DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
elif has apk; then
	apk add --no-cache "$@"
elif has dnf; then
	dnf install -y "$@"
elif has microdnf; then
	microdnf install -y "$@"
else
	echo 'the image has none of apt-get, apk, dnf and microdnf' >&2
	exit 1
fi
