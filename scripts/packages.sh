# shellcheck shell=bash
# Shared by try and test.

# What sbx uses on the host: to build the default template, to clone, and for the qemu driver.
# shellcheck disable=SC2034 # read by the scripts that source this
host_packages=(ca-certificates e2fsprogs git mmdebstrap openssh-client uidmap)

# A Go that is older than go.mod asks for fetches that one through its module proxy, even if it is set not to.
if ! go list -m >/dev/null 2>&1; then
	GOTOOLCHAIN=go$(awk '$1 == "go" { print $2 }' go.mod)
	export GOTOOLCHAIN
fi

# install_missing PACKAGE... installs those that are not there, through sudo if need be.
install_missing() {
	local package missing=() as_root=()
	if ! command -v dpkg-query >/dev/null; then
		echo "This is not Debian or Ubuntu. Install the likes of these yourself: $*" >&2
		return
	fi
	for package; do
		# shellcheck disable=SC2016 # the braces are dpkg's
		[[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	((EUID == 0)) || as_root=(sudo)
	echo "Installing ${missing[*]}" >&2
	# One dead third-party source fails the update, and need not matter.
	"${as_root[@]}" apt-get update -qq || true
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}
