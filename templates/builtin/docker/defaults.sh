# `service docker` reads this. DOCKER_OPTS are the daemon's flags.

# gVisor has no nftables.
if [ "${1-}" = start ] && [ "$(id -u)" = 0 ] && ! iptables --version >/dev/null 2>&1; then
	update-alternatives --quiet --set iptables /usr/sbin/iptables-legacy
	update-alternatives --quiet --set ip6tables /usr/sbin/ip6tables-legacy
fi
