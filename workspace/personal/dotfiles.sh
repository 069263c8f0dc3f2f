#!/bin/sh
# Moves the directory $1 to ~/dotfiles, and installs it by the convention of Codespaces.
set -eu

# set_aside keeps what is at a path under another name.
set_aside() {
	if [ -e "$1" ] || [ -L "$1" ]; then
		kept=$1.before-dotfiles
		while [ -e "$kept" ] || [ -L "$kept" ]; do kept=$kept~; done
		mv "$1" "$kept"
	fi
}

# link makes $2 lead to $1. A directory that is there, such as .config, keeps what it has.
link() {
	# shellcheck disable=SC3013 # dash, bash and BusyBox all have it
	if [ "$1" -ef "$2" ]; then
		return # a home on a volume has the links of an earlier workspace
	elif [ -d "$1" ] && [ -d "$2" ]; then
		for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
			if [ -e "$entry" ] || [ -L "$entry" ]; then link "$entry" "$2/${entry##*/}"; fi
		done
	else
		set_aside "$2"
		ln -s "$1" "$2"
	fi
}

dir=${HOME%/}/dotfiles
set_aside "$dir"
mv "$1" "$dir"
cd "$dir"
for script in install.sh install bootstrap.sh bootstrap script/bootstrap setup.sh setup script/setup; do
	if [ -f "$script" ]; then
		chmod +x "$script"
		"./$script"
		exit
	fi
done
for name in .[!.]* ..?*; do
	case $name in
	.git | .github | .gitmodules) ;;
	*) if [ -e "$name" ]; then link "$dir/$name" "${HOME%/}/$name"; fi ;;
	esac
done
