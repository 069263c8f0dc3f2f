#!/bin/sh
# Starts the desktop at $DISPLAY, and a web server that shows it.
#
# The template does not start it, because E2B's SDK runs an X server of its own, in the size that its caller wants.
set -eu
export DISPLAY="${DISPLAY:-:0}"
number=${DISPLAY#*:}
number=${number%.*}
state=/dev/shm/sbx-desktop-$(id -u)-$number
log=$state/log

# Runs a program that outlives this script, and does not hold its lock.
spawn() { setsid --fork "$@" </dev/null >>"$log" 2>&1 9>&-; }

# await WHAT COMMAND...
await() {
	what=$1 deadline=$(($(date +%s) + 180))
	shift
	until "$@"; do
		if [ "$(date +%s)" -gt $deadline ]; then
			echo "$what did not start; the end of $log is:" >&2
			tail -n 10 "$log" >&2
			exit 1
		fi
		sleep 0.1
	done
}

lock() {
	[ -d "$state" ] || mkdir -m 700 "$state" || [ -d "$state" ]
	exec 9>"$state/lock"
	flock 9
}

has_display() { xdotool getdisplaygeometry >/dev/null 2>&1; }
has_session() { pgrep -x xfce4-session >/dev/null; }
shows() { xdotool search --onlyvisible --class "$1" >/dev/null 2>&1; }
is_drawn() { shows xfdesktop && shows xfce4-panel; }
listens() { netstat -ltn | grep -q ":$1 "; }

start() {
	if ! has_display; then
		size=${SBX_DESKTOP_SIZE:-1024x768}
		if ! echo "$size" | grep -Eqx '[1-9][0-9]{2,3}x[1-9][0-9]{2,3}'; then
			echo "SBX_DESKTOP_SIZE is not a size such as 1280x800" >&2
			exit 1
		fi
		# After a boot, the process that this names is another.
		rm -f "/tmp/.X$number-lock"
		spawn Xvfb ":$number" -ac -screen 0 "${size}x24" -dpi 96 -nolisten tcp -noreset
		await 'the X server' has_display
	fi
	if ! has_session; then
		cd "$HOME"
		spawn startxfce4
		await XFCE is_drawn
	fi
}

view() {
	vnc=$((5950 + number)) web=$((6150 + number))
	# Without a password, a page in the desktop's own browser could connect.
	[ -s "$state/password" ] || head -c 6 /dev/urandom | base64 | tr +/ ab >"$state/password"
	# E2B's SDK takes any process by the name of x11vnc for its own stream.
	listens $vnc || spawn sbx-vnc -display "$DISPLAY" -localhost -no6 -rfbportv6 -1 -rfbport $vnc -passwdfile "$state/password" -forever -shared -quiet
	listens $web || spawn websockify --web /opt/noVNC 127.0.0.1:$web 127.0.0.1:$vnc
	await x11vnc listens $vnc
	await websockify listens $web
	echo "$web $(cat "$state/password")"
}

case ${1:-} in
start) lock; start ;;
view) lock; start; view ;;
*) echo "usage: sbx-desktop start|view" >&2 && exit 2 ;;
esac
