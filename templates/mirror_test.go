package templates

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/templates/internal/stored"
)

// These tests run the real mmdebstrap and apt against a mirror on loopback that
// has no signature. How far a build gets shows what reached the mirror.

const password = `p@ss:w%41rd"#`

// unsignedMirror serves an index to whoever has the password.
type unsignedMirror struct{ served, packages atomic.Bool }

func (m *unsignedMirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch user, pass, _ := r.BasicAuth(); {
	case user != "me" || pass != password:
		http.Error(w, "who is it?", http.StatusUnauthorized)
	case strings.HasSuffix(r.URL.Path, "/dists/bookworm/Release"):
		m.served.Store(true)
		fmt.Fprint(w, "Codename: bookworm\nComponents: main\nArchitectures: amd64\n")
	default:
		if strings.Contains(r.URL.Path, "Packages") {
			m.packages.Store(true)
		}
		http.NotFound(w, r)
	}
}

// useMirror sets the mirror, with a password, and unsets the host's proxy.
func useMirror(t *testing.T, address, password string) {
	u, err := url.Parse(address + "/debian")
	if err != nil {
		t.Fatal(err)
	}
	u.User = url.UserPassword("me", password)
	t.Setenv("SBX_DEBIAN_MIRROR", u.String())
	for _, name := range []string{"SBX_DEBIAN_SECURITY_MIRROR", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
	}
	useAptConfig(t, "")
}

// useAptConfig stands in for the host's apt configuration.
func useAptConfig(t *testing.T, text string) {
	path := filepath.Join(t.TempDir(), "apt.conf")
	text = `Dir::Etc::Parts "/dev/null"; Dir::Etc::Main "/dev/null"; Acquire::Retries "0";` + text
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("APT_CONFIG", path)
}

// expectFailure runs both builds, which must fail with the hint, name their
// log, show no password and leave nothing.
func expectFailure(t *testing.T, hint string) {
	t.Helper()
	cache := layout.Cache(filepath.Join(t.TempDir(), "a cache"))
	for name, build := range map[string]func(context.Context) error{
		"base": func(ctx context.Context) error { _, err := Get(ctx, cache, Default); return err },
		"kernel": func(ctx context.Context) error {
			_, err := Builder{Cache: cache}.newImage(stored.Image{}).Kernel(ctx)
			return err
		},
	} {
		err := build(t.Context())
		if err == nil {
			t.Fatalf("%s was built", name)
		}
		p := problem.From(err)
		_, path, _ := strings.Cut(p.Hint, "the log is ")
		text, err := os.ReadFile(path)
		if err != nil || p.Code != problem.Unavailable || !strings.Contains(p.Hint, hint) {
			t.Errorf("%s: %s: %s\nhint: %s\nwant a hint with %q and a log\n%s", name, p.Code, p.Message, p.Hint, hint, text)
		}
		if all := p.Message + string(text); strings.Contains(all, "p@ss") || strings.Contains(all, "p%40ss") {
			t.Errorf("%s shows the password:\n%s", name, all)
		}
	}
	entries, _ := os.ReadDir(cache.Templates())
	for _, e := range entries {
		if e.IsDir() {
			t.Errorf("%s is left", e.Name())
		}
	}
}

func TestPrivateMirror(t *testing.T) {
	var mirror unsignedMirror
	server := httptest.NewUnstartedServer(&mirror)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	useMirror(t, server.URL, password)
	expectFailure(t, "SSL_CERT_FILE")

	authority := filepath.Join(t.TempDir(), "authority.pem")
	if err := os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SSL_CERT_FILE", authority)
	useMirror(t, server.URL, "p@ss-but-wrong")
	expectFailure(t, "credentials")

	useMirror(t, server.URL, password)
	expectFailure(t, "signatures")
	if !mirror.served.Load() || mirror.packages.Load() {
		t.Errorf("index fetched: %v; packages asked for without a signature: %v", mirror.served.Load(), mirror.packages.Load())
	}
}

func TestProxy(t *testing.T) {
	proxy := httptest.NewServer(&unsignedMirror{})
	defer proxy.Close()
	gone := httptest.NewServer(nil)
	gone.Close()

	useMirror(t, gone.URL, password)
	expectFailure(t, "check the network")

	t.Setenv("HTTP_PROXY", proxy.URL)
	expectFailure(t, "signatures")

	t.Setenv("HTTP_PROXY", "")
	useAptConfig(t, fmt.Sprintf("Acquire::http::Proxy %q;", proxy.URL))
	expectFailure(t, "signatures")
}
