package preview

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// public has tokens of the tenant acme, whose one workspace takes no connection. So 502 means that a request was let through.
func public(t *testing.T, domain string) *Public {
	daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		only := api.Workspace{Name: "api", ID: "1"}
		result, known := map[string]any{"/v1/workspaces/api": only, "/v1/workspaces": []api.Workspace{only}}[r.URL.Path]
		line := sessionproto.Line[any]{Result: &result}
		if !known {
			line = sessionproto.Line[any]{Error: &api.Error{Code: "not_found"}}
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(line)
	}))
	t.Cleanup(daemon.Close)
	return &Public{
		Domain: domain, Log: log.New(io.Discard, "", 0),
		Client: func(string) (*client.Client, error) { return client.New(client.Options{Host: daemon.URL}) },
		Maker: func(token, tenant string) (principal.Principal, []byte, bool) {
			scope, known := map[string]api.Scope{"whole": {}, "reader": {ReadOnly: true}, "held": {Workspace: "other"}, "labelled": {Label: "a=b"}}[token]
			return principal.Principal{Token: token, Scope: scope}, []byte(token), known && tenant == "acme"
		},
	}
}

func signed(c claim, digest string) string {
	text, _ := json.Marshal(c)
	token := base64.RawURLEncoding.EncodeToString(text)
	return token + "." + sign([]byte(digest), "token", token)
}

func visit(p *Public, link string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest("GET", link, nil), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Add(headers[i], headers[i+1])
	}
	p.Wrap(http.NotFoundHandler()).ServeHTTP(w, r)
	return w
}

// Whoever has an API token can work out its digest.
func TestSigningAPreviewGainsATokenNothing(t *testing.T) {
	p := public(t, "sbx.test")
	for what, c := range map[string]struct {
		claim
		digest string
		want   int
	}{
		"what it may have":    {claim{"whole", "acme", "api", "1", 80}, "whole", 502},
		"under an old name":   {claim{"whole", "acme", "old", "1", 80}, "whole", 502},
		"a namesake":          {claim{"whole", "acme", "api", "2", 80}, "whole", 403},
		"no ID":               {claim{"whole", "acme", "old", "", 80}, "whole", 403},
		"another tenant":      {claim{"whole", "bolt", "api", "1", 80}, "whole", 403},
		"as another token":    {claim{"whole", "acme", "api", "1", 80}, "reader", 403},
		"a token that's gone": {claim{"gone", "acme", "api", "1", 80}, "gone", 403},
		"read-only":           {claim{"reader", "acme", "api", "1", 80}, "reader", 403},
		"another workspace":   {claim{"held", "acme", "other", "1", 80}, "held", 403},
		"another label":       {claim{"labelled", "acme", "api", "1", 80}, "labelled", 403},
	} {
		if got := visit(p, "https://router.test/?sbx_token="+signed(c.claim, c.digest)).Code; got != c.want {
			t.Errorf("%s: got %d, want %d", what, got, c.want)
		}
	}
	odd := signed(claim{"whole", "acme", "other.test/", "1", 80}, "whole")
	if to := visit(p, "https://router.test/?sbx_token="+odd, "Sec-Fetch-Mode", "navigate").Header().Get("Location"); !strings.HasPrefix(to, "https://other-test-80-") {
		t.Errorf("a browser is sent to %s", to)
	}
}

func TestPreviewsThatShareAnOrigin(t *testing.T) {
	p, token := public(t, ""), signed(claim{"whole", "acme", "api", "1", 80}, "whole")
	first := visit(p, "https://router.test/?sbx_token="+token, "Sec-Fetch-Mode", "navigate").Header()
	cookie, attributes, _ := strings.Cut(first.Get("Set-Cookie"), ";")
	if first.Get("Location") != "https://router.test/" || cookie != "__Host-sbx_token="+token || !strings.Contains(attributes, "Secure") {
		t.Fatalf("a browser gets %v", first)
	}
	if page := visit(p, "https://router.test/", "Cookie", cookie); page.Code != 502 || page.Header().Get("Vary") != "Cookie" {
		t.Errorf("the page has %d and %v", page.Code, page.Header())
	}
	if got := visit(p, "https://router.test/worker.js", "Cookie", cookie, "Service-Worker", "script").Code; got != 403 {
		t.Errorf("a service worker got %d", got)
	}
	if got := visit(p, "https://router.test/v1/health").Code; got != 404 {
		t.Errorf("a call of the API got %d", got)
	}
}
