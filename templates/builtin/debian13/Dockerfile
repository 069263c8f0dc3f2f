# An upgrade of base has all that base has, on every host that can make that.
FROM sbx/base
USER root
RUN <<SCRIPT
set -eu
export DEBIAN_FRONTEND=noninteractive
for sources in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
	[ ! -e $sources ] || sed -i -E 's/ bookworm( |-|$)/ trixie\1/g; s/ bookworm-/ trixie-/g' $sources
done
apt-get update --error-on=any
get="apt-get --yes --no-install-recommends -o Dpkg::Options::=--force-confold -o Dpkg::Options::=--force-unsafe-io"
$get dist-upgrade
$get autoremove --purge
$get purge '?obsolete'
find /etc -name '*.dpkg-dist' -delete
rm -f /var/cache/apt/*.bin /var/cache/debconf/*-old /var/lib/dpkg/*-old
apt-cache gencaches
grep -q '^13\.' /etc/debian_version
SCRIPT
USER dev
