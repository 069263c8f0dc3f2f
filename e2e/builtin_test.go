package e2e

import (
	"bufio"
	"os"
	"slices"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// These download hundreds of packages at their first run.

func TestLanguageTemplates(t *testing.T) {
	rig.Long(t)
	for template, script := range map[string]string{
		"go":     `printf 'package main\nimport "C"\nfunc main() { println("works") }' >main.go && go mod init tool 2>/dev/null && go install && tool 2>&1`,
		"node":   `echo '{"name":"tool","version":"1.0.0","bin":"a.js"}' >package.json && printf '#!/usr/bin/env node\nconsole.log("works")' >a.js && npm install -g . >/dev/null && tool`,
		"python": `pip install --quiet six && python -c 'import six; print(six.u("works"))'`,
	} {
		t.Run(template, func(t *testing.T) {
			h := rig.New(t)
			h.Sbx("create", "w", "--template", template)
			h.Expect("w", script, "works")
		})
	}
}

const drivePage = `
const { chromium } = require('playwright-core');
(async () => {
	const browser = await chromium.connectOverCDP('http://' + process.argv[2], { timeout: 0 });
	const page = await browser.newPage();
	page.setDefaultTimeout(0);
	await page.goto('file:///workspace/page.html');
	await page.click('button');
	console.log(await page.title(), (await page.screenshot()).subarray(1, 4).toString());
	await browser.close();
})();
`

func TestPlaywrightDrivesTheBrowserTemplate(t *testing.T) {
	rig.Long(t)
	h := rig.New(t)
	h.WriteFiles(h.Dir, map[string]string{"drive.js": drivePage, "package.json": "{}"})
	// The user's own settings name the registry.
	h.Output(h.With("HOME="+os.Getenv("HOME")).Tool(rig.Need(t, "npm"), "install", "--no-audit", "playwright-core"))
	h.Sbx("create", "web", "--template", "browser")
	h.Sh("web", `echo '<button onclick="document.title=6*7">go</button>' >page.html && sudo service chromium start`)
	h.Sbx("fork", "web", "twin")
	for _, name := range []string{"web", "twin"} {
		forward := h.Command("forward", name, "0:9222")
		out, err := forward.StdoutPipe()
		rig.Must(t, err)
		wait := h.Start(forward)
		line, err := bufio.NewReader(out).ReadString('\n')
		rig.Must(t, err)
		rig.Equal(t, "what Playwright saw in "+name, h.Output(h.Tool(rig.Need(t, "node"), "drive.js", strings.Fields(line)[0])), "42 PNG")
		rig.Must(t, forward.Process.Signal(os.Interrupt))
		wait()
	}
}

func TestDockerRunsInAMicroVM(t *testing.T) {
	rig.Long(t)
	for _, driver := range slices.DeleteFunc(rig.Drivers(t), func(d string) bool { return d == "gvisor" }) {
		t.Run(driver, func(t *testing.T) {
			h := rig.New(t)
			h.Sbx("create", "w", "--driver", driver, "--template", "docker")
			// Docker gives a containerd of its own 15 s to start, which is too little under emulation on a busy host.
			const start = `sudo start-stop-daemon --start --background --exec /usr/bin/containerd
				until sudo test -S /run/containerd/containerd.sock; do sleep 5; done
				sudo service docker start >/dev/null
				until curl --silent --fail --unix-socket /run/docker.sock http://docker/_ping >/dev/null; do sleep 5; done
				`
			h.Expect("w", start+"docker info --format '{{.Driver}} {{.MemoryLimit}}'", "overlay2 true")
			load := h.Command("exec", "w", "--", "docker", "import", "-", "busybox")
			load.Stdin = strings.NewReader(string(busyboxLayer(h)))
			h.Output(load)
			h.Sh("w", "docker run --detach --name web --publish 8080:80 busybox sh -c 'echo served >/page; httpd -f -h /'")
			const fetch = "curl --silent --noproxy '*' --retry 30 --retry-all-errors --retry-delay 1 127.0.0.1:8080/page"
			h.Expect("w", fetch, "served")
			h.Sbx("fork", "w", "twin")
			h.Expect("twin", fetch, "served")
			h.Sbx("stop", "w")
			h.Expect("w", start+"docker run --rm busybox echo kept", "kept")
		})
	}
}
