# shellcheck shell=sh
# Does one thing to a path of a volume. It runs as root, also in a sandbox, and so uses only what BusyBox has too.
# It exits with 4 for a path that is missing, 5 for one that is in the way and 6 for one that will not do.
verb=$1 top=$2 path=$3 uid=$4 gid=$5 mode=$6 force=$7 depth=$8
refuse() { echo "$2" >&2; exit "$1"; }
cd -P "$top" || exit
top=$PWD
# A link must not lead a call out of the volume.
inside() { case $(readlink -f "$1")/ in "$top"/*) ;; *) refuse 6 'the path leads out of the volume' ;; esac; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
# A path cannot hold two slashes, so they end an entry. The targets of links follow, each after its path and before a NUL.
describe() {
	find "$@" -exec stat -c '%f %u %g %s %X %Y %Z %n//' {} + || exit
	find "$@" -type l -exec sh -c 'for link; do printf "\0%s\0" "$link"; readlink "$link"; done' sh {} +
}
adjust() {
	[ -z "$uid" ] || chown -h "$uid" "$1" || exit
	[ -z "$gid" ] || chgrp -h "$gid" "$1" || exit
	[ -z "$mode" ] || chmod "$mode" "$1" || exit
}
parents() {
	set -- "${1%/*}"
	exists "$1" && { inside "$1"; return; }
	parents "$1"
	mkdir "$1" && chown "$uid:$gid" "$1" || exit
}

case $verb in
write | mkdir)
	uid=${uid:-$(stat -c %u .)} gid=${gid:-$(stat -c %g .)}
	[ "$force" != true ] || parents "$path"
	[ -d "${path%/*}" ] || refuse 4 'the directory above the path was not found'
	;;
*) exists "$path" || refuse 4 'the path was not found' ;;
esac
inside "${path%/*}"

case $verb in
stat) describe "$path" -maxdepth 0 ;;
list)
	[ -d "$path" ] || refuse 6 'the path is not a directory'
	inside "$path"
	# The slash has find follow a link to a directory.
	[ ! -L "$path" ] || path=$path/
	describe "$path" -mindepth 1 -maxdepth "$depth" ! -path ./lost+found
	;;
read)
	[ -f "$path" ] || refuse 6 'the path is not a file'
	inside "$path"
	exec cat "$path"
	;;
write)
	# The daemon writes the file, whole or not at all, and then asks for "written".
	[ ! -L "$path" ] || inside "$path"
	[ ! -d "$path" ] || refuse 6 'the path is a directory'
	[ "$force" = true ] || ! exists "$path" || refuse 5 'the path exists, and only force replaces it'
	;;
mkdir)
	if [ "$force" != true ] || [ ! -d "$path" ]; then
		! exists "$path" || refuse 5 'the path exists'
		mkdir "$path" || exit
	fi
	inside "$path"
	adjust "$path"
	describe "$path" -maxdepth 0
	;;
written | change)
	[ "$verb" = change ] || uid=${uid:-$(stat -c %u .)} gid=${gid:-$(stat -c %g .)}
	inside "$path"
	adjust "$path"
	describe "$path" -maxdepth 0
	;;
remove)
	[ "$path" != . ] || refuse 6 'the top of a volume cannot be removed'
	rm -rf "$path"
	;;
esac
