FROM sbx/base
USER root
RUN <<SCRIPT
set -eu
# The release's own Go is too old to fetch the toolchain that a go.mod asks for.
sed -n 's/ bookworm main$/ bookworm-backports main/p' /etc/apt/sources.list >/etc/apt/sources.list.d/backports.list
if ! [ -s /etc/apt/sources.list.d/backports.list ] || ! apt-get update --error-on=any; then
	rm /etc/apt/sources.list.d/backports.list
	apt-get update --error-on=any
fi
go=$(apt-cache pkgnames golang-1. | grep -x 'golang-1\.[0-9]*-go' | sort -V | tail -n 1)
apt-get install --yes --no-install-recommends "$go" gcc libc6-dev make
go=${go#golang-}
ln -s "/usr/lib/go-${go%-go}/bin/go" "/usr/lib/go-${go%-go}/bin/gofmt" /usr/local/bin
apt-cache gencaches
SCRIPT
ENV PATH=/home/dev/go/bin:$PATH
USER dev
