FROM sbx/e2b-base
USER root
RUN <<SCRIPT
set -eu
install='apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io
	xvfb x11-utils x11-xserver-utils xinit xauth dbus-x11 xdotool scrot xclip x11vnc websockify net-tools xdg-utils libgtk-3-bin
	xfce4-session xfce4-settings xfwm4 xfdesktop4 xfce4-panel xfce4-terminal xfce4-appfinder xfce4-helpers thunar mousepad
	adwaita-icon-theme librsvg2-common fonts-dejavu-core fonts-liberation fonts-noto-color-emoji chromium'
$install || { apt-get update --error-on=any && $install; }
# Only noVNC's pages are wanted. The package depends on a part of OpenStack.
cd /tmp
apt-get download novnc
dpkg-deb --extract novnc_*.deb novnc
mv novnc/usr/share/novnc /opt/noVNC
rm -r novnc novnc_*.deb
SCRIPT
COPY --chmod=755 desktop.sh /usr/local/bin/sbx-desktop
COPY --chmod=755 novnc_proxy.sh /opt/noVNC/utils/novnc_proxy
COPY --chmod=644 chromium.sh /etc/chromium.d/sbx
RUN --mount=target=/run/recipe sh /run/recipe/settings.sh
ENV DISPLAY=:0 NO_AT_BRIDGE=1
USER user
