# shellcheck shell=sh
# Debian's chromium script reads this. The workspace is the sandbox, and --test-type drops the warning about that.
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox --test-type --disable-gpu --disable-dev-shm-usage --no-first-run --no-default-browser-check"
CHROMIUM_FLAGS="$CHROMIUM_FLAGS --password-store=basic --disable-background-networking --disable-component-update --disable-sync --hide-crash-restore-bubble"

# The profile's lock names a host, which a fork or a rename has changed.
if ! pgrep -f '^/usr/lib/chromium/chromium( |$)' >/dev/null; then
	rm -f "$HOME"/.config/chromium/Singleton*
fi
