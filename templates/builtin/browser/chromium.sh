#!/bin/sh
# Runs headless Chromium as dev, with its DevTools protocol on localhost:9222.
set -eu
pidfile=/run/chromium.pid
log=/var/log/chromium.log

answers() { curl --silent --fail --noproxy '*' --max-time 5 --output /dev/null http://127.0.0.1:9222/json/version; }
runs() { start-stop-daemon --status --pidfile $pidfile; }

start() {
	if ! runs; then
		# The profile's lock names a host, and a fork or a reboot has left it stale.
		rm -f /home/dev/.config/chromium-headless/Singleton*
		# `service` clears the environment, and apt's settings name the same proxy.
		proxy=$(apt-config dump --format '%v%n' Acquire::https::Proxy | head -n 1)
		# The workspace is the sandbox.
		HOME=/home/dev start-stop-daemon --start --background --no-close --make-pidfile --pidfile $pidfile \
			--chuid dev --startas /usr/bin/chromium -- \
			--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
			--user-data-dir=/home/dev/.config/chromium-headless --remote-debugging-port=9222 \
			${proxy:+"--proxy-server=$proxy"} about:blank </dev/null >$log 2>&1
	fi
	for _ in $(seq 3000); do
		answers && return
		runs || break
		sleep 0.1
	done
	echo "Chromium did not start; its log is $log" >&2
	return 1
}

stop() { start-stop-daemon --stop --quiet --oknodo --retry 10 --remove-pidfile --pidfile $pidfile; }

case ${1:-} in
start) start ;;
stop) stop ;;
restart) stop && start ;;
status) if runs; then echo 'chromium is running'; else echo 'chromium is not running' && exit 3; fi ;;
*) echo "usage: service chromium start|stop|restart|status" >&2 && exit 2 ;;
esac
