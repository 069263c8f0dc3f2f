#!/bin/sh
# Gives a node's cache the image's template, unless it has that, and becomes sbx.
set -eu
if [ -n "${SBX_CACHE:-}" ]; then
	mkdir -p "$SBX_CACHE/templates"
	for build in /usr/share/sbx/templates/*; do
		slot=$SBX_CACHE/templates/${build##*/}
		[ ! -d "$slot" ] || continue
		# A build appears whole or not at all.
		rm -rf "$slot.work"
		cp -R "$build" "$slot.work"
		sync "$slot.work"/*
		mv -T "$slot.work" "$slot"
	done
fi
exec /usr/bin/sbx "$@"
