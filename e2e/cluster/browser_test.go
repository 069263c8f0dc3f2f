package cluster

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"os"
	"regexp"
	"testing"

	"sbx/e2e/internal/clusterrig"
	"sbx/e2e/internal/rig"
)

// previewPage fetches from its own origin, which takes the cookie, and shows what a script can see.
const previewPage = `<body><script>
fetch("note").then(r => r.text()).then(note => document.body.textContent = [location.href, note, document.cookie].join("|"))
</script>`

func TestABrowserOpensAPreviewThroughARouter(t *testing.T) {
	rig.Long(t)
	browser := rig.Need(t, "chromium")
	c := clusterrig.Shared(t)
	h := c.Host()
	h.Sbx("create", "site", "--template", "e2b-base")
	h.WriteFiles(h.Dir, map[string]string{"index.html": previewPage, "note": "fetched"})
	h.Sbx("cp", "index.html", "note", "site:/tmp")
	h.Sh("site", "setsid python3 -m http.server -d /tmp 8000 </dev/null >/dev/null 2>&1 & until curl -so /dev/null 127.0.0.1:8000; do sleep 0.1; done")

	text, err := os.ReadFile(c.CA)
	rig.Must(t, err)
	block, _ := pem.Decode(text)
	certificate, err := x509.ParseCertificate(block.Bytes)
	rig.Must(t, err)
	rig.Must(t, certificate.VerifyHostname("any."+clusterrig.Domain))
	trusted := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	page := h.Output(h.Tool(browser, "--headless", "--no-sandbox", "--no-proxy-server", "--user-data-dir=profile", "--virtual-time-budget=60000",
		"--ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(trusted[:]),
		"--host-resolver-rules=MAP *."+clusterrig.Domain+" "+c.Address+", MAP * ~NOTFOUND, EXCLUDE "+c.Address,
		"--dump-dom", h.Sbx("url", "site", "8000")))
	if !regexp.MustCompile(`<body>https://site-8000-[0-9a-f]{32}\.sbx\.test:\d+/\|fetched\|</body>`).MatchString(page) {
		t.Fatal(page)
	}
}
