#!/bin/sh
# Stands in for noVNC's script. E2B's SDK kills it, and the original would leave its child holding the port.
set -eu
vnc=localhost:5900 listen=6080 web=/opt/noVNC
while [ $# -gt 0 ]; do
	case $1 in
	--vnc) vnc=$2 ;;
	--listen) listen=$2 ;;
	--web) web=$2 ;;
	*) echo "usage: novnc_proxy [--vnc HOST:PORT] [--listen PORT] [--web DIR]" >&2 && exit 2 ;;
	esac
	shift 2
done
exec websockify --web "$web" "$listen" "$vnc"
