# shellcheck shell=sh
# Runs a template's start command, and ends once the template is ready. It needs only a shell and sleep, and tail to report.
start=$1 ready=$2 limit=$3
shift 3
log=/tmp/sbx-start.log
failed=/dev/shm/sbx-start-failed-$$

fail() {
	[ ! -s $log ] || tail -n 12 $log
	[ -z "$said" ] || printf '%s\n' "$said" | tail -n 4
	echo "$1"
	exit 1
}

listens() {
	hex=$(printf %04X "$1")
	for table in /proc/net/tcp /proc/net/tcp6; do
		[ -r $table ] || continue
		while read -r _ address _ state _; do
			[ "${address##*:} $state" != "$hex 0A" ] || return 0
		done <$table
	done
	return 1
}

is_ready() {
	for port; do
		lacking="nothing listens on port $port"
		listens "$port" || return 1
	done
	lacking='the ready command fails'
	[ -z "$ready" ] || said=$(/bin/sh -c "$ready" 2>&1 </dev/null)
}

clock() {
	read -r now _ </proc/uptime
	now=${now%.*}
}

said=
if [ -n "$start" ]; then
	true >$log || exit
	(/bin/sh -c "$start" || echo $? >$failed) </dev/null >>$log 2>&1 &
	# With nothing to wait for, this gives a command that fails at once the time to do so.
	[ -n "$ready$*" ] || sleep 1
fi
clock
deadline=$((now + limit))
while :; do
	is_ready "$@" && is=ready || is=
	if [ -s $failed ]; then
		read -r code <$failed
		fail "the start command ended with exit code $code"
	fi
	[ -z "$is" ] || exit 0
	clock
	[ "$now" -lt $deadline ] || fail "after $limit s, $lacking"
	sleep 0.05 2>/dev/null || sleep 1
done
