# shellcheck shell=sh
# Gives an image what E2B's SDKs count on. Only bash and the user are vital.
missing=
for need in bash:bash sudo:sudo curl:curl ss:iproute2 pgrep:procps; do
	command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done
install() {
	if command -v apt-get >/dev/null; then
		apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates "$@"
	elif command -v apk >/dev/null; then
		apk add --no-cache "$@"
	elif command -v dnf >/dev/null; then
		dnf install --assumeyes bash sudo curl iproute procps-ng shadow-utils
	else
		false
	fi
}
# shellcheck disable=SC2086 # it is a list
[ -z "$missing" ] || install $missing || echo "The image lacks these packages, which could not be installed:$missing"
command -v bash >/dev/null || { echo "The SDKs run every command with bash."; exit 1; }
id user >/dev/null 2>&1 || useradd -m -s /bin/bash user || adduser -D -s /bin/bash user
mkdir -p /home/user /etc/sudoers.d
chown user /home/user
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/e2b
