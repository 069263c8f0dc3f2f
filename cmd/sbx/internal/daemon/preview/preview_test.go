package preview

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"sbx/internal/state/layout"
)

// open gives a proxy for workspaces with the identity *id, whose server repeats what it is sent.
func open(t *testing.T, home string, id *string) *Proxy {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.RequestURI, " ", r.Header.Get("Cookie"), r.Header.Get(tokenHeader))
	}))
	p := Open(t.Context(), layout.Home(home), Workspaces{
		Identify:    func(string) (string, error) { return *id, nil },
		RenamedFrom: func(string) []string { return nil },
		Dial: func(context.Context, string, uint16) (net.Conn, error) {
			return net.Dial("tcp", server.Listener.Addr().String())
		},
	}, log.New(io.Discard, "", 0))
	t.Cleanup(func() { p.Close(); server.Close() })
	return p
}

func address(t *testing.T, p *Proxy) (link, token string) {
	preview, err := p.Address("api", 3000)
	if err != nil {
		t.Fatal(err)
	}
	return preview.URL, preview.Token
}

func ask(p *Proxy, method, link string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, link, nil), httptest.NewRecorder()
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	p.handler.ServeHTTP(w, r)
	return w
}

func TestABrowser(t *testing.T) {
	id := "first"
	p := open(t, t.TempDir(), &id)
	link, token := address(t, p)
	navigate := []string{"Sec-Fetch-Mode: navigate", "Sec-Fetch-Site: none"}
	first := ask(p, "GET", link+"&a=1", navigate...)
	if first.Header().Get("Set-Cookie") != "" {
		t.Error("a browser got a cookie that it would send to every port of 127.0.0.1")
	}
	second := ask(p, "GET", first.Header().Get("Location"), navigate...)
	page, _ := url.Parse(second.Header().Get("Location"))
	cookie, _, _ := strings.Cut(second.Header().Get("Set-Cookie"), ";")
	if !strings.HasSuffix(page.Hostname(), ".localhost") || page.RawQuery != "a=1" || cookie != "sbx_token="+token {
		t.Fatalf("it ends at %s with %q", page, cookie)
	}
	cookie = "Cookie: a=1; " + cookie + "; b=2"
	if got := ask(p, "GET", page.String(), cookie).Body.String(); got != "/?a=1 a=1; b=2" {
		t.Errorf("the server saw %q", got)
	}

	for _, c := range []struct {
		what, method string
		want         int
		headers      []string
	}{
		{"its own form", "POST", 200, []string{"Sec-Fetch-Site: same-origin", "Origin: null"}},
		{"its own WebSocket", "GET", 200, []string{"Origin: http://" + page.Host}},
		{"a link to it", "GET", 200, []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}},
		{"another's form", "POST", 403, []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}},
		{"another's frame", "GET", 403, []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: iframe"}},
		{"another port's script", "GET", 403, []string{"Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: empty"}},
		{"another's WebSocket", "GET", 403, []string{"Origin: http://example.com"}},
	} {
		if got := ask(p, c.method, page.String(), append(c.headers, cookie)...).Code; got != c.want {
			t.Errorf("%s: got %d, want %d", c.what, got, c.want)
		}
	}
	if ask(p, "GET", page.String()).Code != 403 || ask(p, "GET", "http://example.com/", cookie).Code != 403 {
		t.Error("the name alone, or the cookie under another name, was enough")
	}
	if got := ask(p, "GET", page.String(), tokenHeader+": "+token).Body.String(); got != "/?a=1 " {
		t.Errorf("with the header, the server saw %q", got)
	}
	if id = "second"; ask(p, "GET", link).Code != 403 {
		t.Error("the token opened a later workspace of the same name")
	}
}

func TestLosingThePortChangesTheSecret(t *testing.T) {
	id, home := "first", t.TempDir()
	p := open(t, home, &id)
	_, before := address(t, p)
	p.Close()
	squatter, err := net.Listen("tcp", p.handler.plainHost())
	if err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	if _, after := address(t, open(t, home, &id)); after == before {
		t.Error("a token that the squatter may have seen still works")
	}
}
