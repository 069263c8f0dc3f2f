package e2e

import (
	"fmt"
	"image"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/proto/desktop"
)

// The page is green, turns blue at a click, and has in its title all that was done to it.
const desktopPage = `<meta charset=utf-8><title>ready</title>
<body style="margin:0;height:9000px;background:#00ff00">
<textarea id=t style="position:fixed;inset:0;width:100%;height:100%;opacity:0"></textarea>
<script>
const done = new Set(), show = what => { if (what) done.add(what); document.title = [...done].join() + ':' + JSON.stringify(t.value) }
onclick = () => { document.body.style.background = '#0000ff'; show('click') }
onwheel = e => show(e.deltaY > 0 ? 'down' : 'up')
oninput = () => show()
</script>`

// watchDesktop opens the viewer, waits for a blue middle, and types into it.
const watchDesktop = `
const { chromium } = require('playwright-core');
(async () => {
	const browser = await chromium.launch({ executablePath: process.argv[2], timeout: 0, args: ['--no-proxy-server'] });
	const page = await browser.newPage();
	page.setDefaultTimeout(240000);
	await page.goto(process.argv[3]);
	await page.waitForFunction(() => {
		const screen = document.querySelector('#noVNC_container canvas');
		if (!screen || !screen.width) return false;
		const [red, green, blue] = screen.getContext('2d').getImageData(screen.width / 2, screen.height / 2, 1, 1).data;
		return red < 20 && green < 20 && blue > 235;
	});
	await page.click('#noVNC_container canvas');
	await page.keyboard.type('viewer', { delay: 200 });
	await page.screenshot({ path: 'viewer.png' });
	console.log(page.url().includes('sbx_token'));
	await browser.close();
})();
`

func screenOf(h *rig.Host, name string) image.Image {
	h.T.Helper()
	h.Sbx("screenshot", name, "screen.png")
	f, err := os.Open(filepath.Join(h.Dir, "screen.png"))
	rig.Must(h.T, err)
	defer f.Close()
	picture, err := png.Decode(f)
	rig.Must(h.T, err)
	return picture
}

func awaitColour(h *rig.Host, name, want string) {
	h.T.Helper()
	h.Eventually(name+" shows "+want, func() bool {
		r, g, b, _ := screenOf(h, name).At(600, 500).RGBA() // away from the pointer
		return fmt.Sprintf("#%02x%02x%02x", r>>8, g>>8, b>>8) == want
	})
}

func awaitTitle(h *rig.Host, name, want string) {
	h.T.Helper()
	h.Eventually(name+" has the title "+want, func() bool {
		return h.Sh(name, "xdotool getactivewindow getwindowname || true") == want+" - Chromium"
	})
}

func TestTheDesktop(t *testing.T) {
	rig.Long(t)
	h := rig.New(t)
	browser := rig.Need(t, "chromium")
	h.WriteFiles(h.Dir, map[string]string{"page.html": desktopPage, "watch.js": watchDesktop, "package.json": "{}", "my browser": "#!/bin/sh\necho \"$1\" >opened\n"})
	rig.Must(t, os.Chmod(filepath.Join(h.Dir, "my browser"), 0o700))
	// The user's own settings name the registry.
	h.Output(h.With("HOME="+os.Getenv("HOME")).Tool(rig.Need(t, "npm"), "install", "--no-audit", "playwright-core"))
	h.Sbx("create", "gui", "--template", "desktop", "--env", "SBX_DESKTOP_SIZE=1100x800")
	rig.Equal(t, "the size", screenOf(h, "gui").Bounds().Max, image.Pt(1100, 800))

	do := func(argv []string, err error) {
		t.Helper()
		rig.Must(t, err)
		h.Sbx(append([]string{"exec", "gui", "--"}, argv...)...)
	}
	h.Sbx("cp", "page.html", "gui:")
	h.Sbx("exec", "gui", "-d", "--", "xdg-open", "page.html")
	awaitColour(h, "gui", "#00ff00")
	do(desktop.Click(700, 600, "", 1))
	awaitTitle(h, "gui", `click:""`)
	do(desktop.Scroll(700, 600, "down", 2))
	do(desktop.Type("-$x 'Q'\nz"))
	do(desktop.Key("backspace / shift+a"))
	awaitTitle(h, "gui", `click,down:"-$x 'Q'\n/A"`)
	do(desktop.Key("Ctrl+A delete"))
	awaitTitle(h, "gui", `click,down:""`)
	do(desktop.Type("Éé Жж"))
	do(desktop.Key("Ü"))
	awaitTitle(h, "gui", `click,down:"Éé ЖжÜ"`)
	do(desktop.Key("ctrl+a delete"))
	awaitTitle(h, "gui", `click,down:""`)

	// The fork is taken with the viewer's servers running.
	address := h.With("BROWSER="+filepath.Join(h.Dir, "my browser")).Sbx("desktop", "gui")
	h.Eventually("the browser has the address", func() bool {
		opened, _ := os.ReadFile(filepath.Join(h.Dir, "opened"))
		return string(opened) == address+"\n"
	})
	bare, _, _ := strings.Cut(address, "?")
	reply, err := http.Get(bare)
	rig.Must(t, err)
	reply.Body.Close()
	rig.Equal(t, "the status without the token", reply.StatusCode, http.StatusForbidden)
	const windows = "xprop -root _NET_CLIENT_LIST"
	h.Sbx("fork", "gui", "twin")
	h.Expect("twin", windows, h.Sh("gui", windows))
	awaitColour(h, "twin", "#0000ff")

	watch := h.Tool(rig.Need(t, "node"), "watch.js", browser, h.Sbx("desktop", "twin", "--print"))
	rig.Equal(t, "whether the token stays in the address", h.Output(watch), "false")
	awaitTitle(h, "twin", `click,down:"viewer"`)
	h.Sbx("pause", "gui")
	awaitTitle(h, "gui", `click,down:""`)

	// A boot under another name finds the locks of the X server and the browser.
	h.Sbx("stop", "twin")
	screenOf(h, "twin")
	h.Sbx("exec", "twin", "-d", "--", "gtk-launch", "google-chrome", "/home/user/page.html")
	awaitColour(h, "twin", "#00ff00")
}

func TestAWorkspaceWithNoDesktopSaysSo(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "bare")
	h.WriteFiles(h.Dir, map[string]string{"old.png": "old"})
	h.Refused(1, "bare has no desktop", "screenshot", "bare", "old.png")
	h.Refused(1, "bare has no desktop", "desktop", "bare")
	h.Refused(2, "cannot be written", "screenshot", "bare", ".")
	kept, err := os.ReadFile(filepath.Join(h.Dir, "old.png"))
	rig.Must(t, err)
	rig.Equal(t, "the file", string(kept), "old")
}
