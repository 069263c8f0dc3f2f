#!/bin/sh
# Turns the installed system into the template.
set -eu
root=$1
recipe=$(dirname "$0")

install -m 644 "$recipe/apt.conf" "$root/etc/apt/apt.conf.d/71sbx"
install -m 440 "$recipe/sudoers" "$root/etc/sudoers.d/sbx"
chroot "$root" useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash --password '*' dev
install -d -o 1000 -g 1000 "$root/workspace"
echo 'debconf debconf/frontend select Noninteractive
man-db man-db/auto-update boolean false' | chroot "$root" debconf-set-selections

# Without its filter git commits a large file whole. The package's own script
# sets that too, with a program that fakechroot cannot confine.
cat >"$root/etc/gitconfig" <<'END'
[filter "lfs"]
	clean = git-lfs clean -- %f
	smudge = git-lfs smudge -- %f
	process = git-lfs filter-process
	required = true
END
chmod 644 "$root/etc/gitconfig"

# As Debian sets vi up, the arrow keys type letters.
sed -i 's/^set compatible$/set nocompatible/' "$root/etc/vim/vimrc.tiny"

# Debian's profile replaces PATH, so a login shell would lose the workspace's.
sed -i '/^if .*id -u.* -eq 0 /,/^export PATH$/c\export PATH' "$root/etc/profile"
if grep -q 'PATH=' "$root/etc/profile"; then
	echo 'E: /etc/profile still sets PATH' >&2
	exit 1
fi

# Nothing of the host or of the build stays. The agent fills the empty files.
rm -rf "$root/etc/apt/apt.conf.d/00host" "$root/etc/apt/auth.conf" "$root/etc/dpkg/dpkg.cfg.d/build" \
	"$root"/var/cache/apt/archives/*.deb "$root"/var/cache/apt/*.bin "$root"/var/cache/debconf/*-old \
	"$root/var/lib/apt/lists/auxfiles" "$root"/var/lib/dpkg/*-old
for file in hostname hosts machine-id resolv.conf; do
	rm -f "$root/etc/$file"
	install -m 644 /dev/null "$root/etc/$file"
done

# Parsing the package lists is the slowest part of a small install in a guest.
# The index is tied to the lists' times, and mmdebstrap winds back any time
# that is later than its own start.
find "$root/var/lib/apt/lists" -newer "$0" -exec touch -r "$0" {} +
chroot "$root" apt-cache gencaches
