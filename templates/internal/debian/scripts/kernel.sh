#!/bin/sh
# Unpacks under /kernel the package that a metapackage stands for, and indexes its modules.
set -eu
sh "$(dirname "$0")/mirror.sh"
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends kmod
package=$(apt-cache depends "$1" | sed -n 's/^ *Depends: //p' | head -n 1)
cd /tmp
apt-get download "$package"
dpkg-deb --extract ./"$package"_*.deb /kernel
depmod --basedir /kernel "${package#linux-image-}"
rm ./"$package"_*.deb /etc/apt/auth.conf
