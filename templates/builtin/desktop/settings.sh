#!/bin/sh
# Sets the desktop up so that its first start asks nothing, and a program can drive it.
set -eu

ln -s /usr/bin/x11vnc /usr/local/bin/sbx-vnc
ln -s vnc.html /opt/noVNC/index.html
install -d -m 1777 /tmp/.X11-unix /tmp/.ICE-unix

# Programs that were written for E2B launch the browser by this name.
ln -s /usr/bin/chromium /usr/local/bin/google-chrome
mkdir -p /usr/local/share/applications
{ grep -v '^MimeType=' /usr/share/applications/chromium.desktop | sed '/^\[Desktop Entry\]/a NoDisplay=true'; } >/usr/local/share/applications/google-chrome.desktop

printf 'WebBrowser=chromium\nTerminalEmulator=xfce4-terminal\nFileManager=thunar\n' >/etc/xdg/xfce4/helpers.rc
cat >/etc/xdg/mimeapps.list <<'END'
[Default Applications]
text/html=chromium.desktop
application/pdf=chromium.desktop
image/png=chromium.desktop
image/jpeg=chromium.desktop
x-scheme-handler/http=chromium.desktop
x-scheme-handler/https=chromium.desktop
text/plain=org.xfce.mousepad.desktop
inode/directory=thunar.desktop
END

# Debian's first page is a search engine's.
mkdir -p /etc/chromium/policies/recommended
echo '{"HomepageLocation": "about:blank", "RestoreOnStartup": 4, "RestoreOnStartupURLs": ["about:blank"]}' >/etc/chromium/policies/recommended/sbx.json

settings=/etc/xdg/xfce4/xfconf/xfce-perchannel-xml
# Without a graphics card, shadows cost time and show nothing.
cat >$settings/xfwm4.xml <<'END'
<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfwm4" version="1.0">
  <property name="general" type="empty">
    <property name="use_compositing" type="bool" value="false"/>
    <property name="workspace_count" type="int" value="1"/>
  </property>
</channel>
END
cat >$settings/xfce4-panel.xml <<'END'
<?xml version="1.0" encoding="UTF-8"?>
<channel name="xfce4-panel" version="1.0">
  <property name="configver" type="int" value="2"/>
  <property name="panels" type="array">
    <value type="int" value="1"/>
    <property name="panel-1" type="empty">
      <property name="position" type="string" value="p=6;x=0;y=0"/>
      <property name="position-locked" type="bool" value="true"/>
      <property name="length" type="uint" value="100"/>
      <property name="size" type="uint" value="30"/>
      <property name="plugin-ids" type="array">
        <value type="int" value="1"/>
        <value type="int" value="2"/>
        <value type="int" value="3"/>
        <value type="int" value="4"/>
      </property>
    </property>
  </property>
  <property name="plugins" type="empty">
    <property name="plugin-1" type="string" value="applicationsmenu"/>
    <property name="plugin-2" type="string" value="launcher">
      <property name="items" type="array"><value type="string" value="chromium.desktop"/></property>
    </property>
    <property name="plugin-3" type="string" value="launcher">
      <property name="items" type="array"><value type="string" value="xfce4-terminal.desktop"/></property>
    </property>
    <property name="plugin-4" type="string" value="tasklist"/>
  </property>
</channel>
END
