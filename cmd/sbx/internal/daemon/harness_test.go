package daemon

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
)

// A testDaemon is [Run] on an empty state directory. No test asks it for a guest.
type testDaemon struct {
	home  layout.Home
	owner apiClient
	info  api.Daemon
	// done is closed when Run has returned.
	done chan struct{}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startDaemon takes the text of the config file, and variables as names and values.
func startDaemon(t *testing.T, settings string, env ...string) *testDaemon {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.toml")
	must(t, os.WriteFile(file, []byte(settings), 0o600))
	env = append([]string{"SBX_CONFIG", file, "SBX_POOL", "0", "SBX_API_LISTEN", "127.0.0.1:0", "SBX_SSH_LISTEN", "off", "SBX_API_CERT", "", "SBX_API_KEY", ""}, env...)
	for i := 0; i < len(env); i += 2 {
		t.Setenv(env[i], env[i+1])
	}
	d := &testDaemon{home: layout.Home(t.TempDir()), done: make(chan struct{})}
	cache := layout.Cache(t.TempDir())
	go func() {
		defer close(d.done)
		if err := Run(t.Context(), d.home, cache); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { <-d.done })
	d.owner = apiClient{t: t, url: "http://sbx", dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		for {
			conn, err := unixsock.Dial(ctx, d.home.DaemonSocket())
			if err == nil {
				return conn, nil
			}
			select {
			case <-d.done:
				return nil, err
			case <-time.After(time.Millisecond):
			}
		}
	}}
	d.owner.want("GET /v1/daemon", "", 200, "").into(t, &d.info)
	return d
}

func (d *testDaemon) overTCP(authorization string) apiClient {
	return apiClient{t: d.owner.t, url: d.info.API, header: http.Header{"Authorization": {authorization}}}
}

func (d *testDaemon) withToken(name string) apiClient {
	var token api.Token
	d.owner.want("POST /v1/tokens", `{"name":"`+name+`"}`, 200, "").into(d.owner.t, &token)
	return d.overTCP("Bearer " + token.Secret)
}

type apiClient struct {
	t      *testing.T
	url    string
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	header http.Header
}

func (c apiClient) with(name, value string) apiClient {
	header := http.Header{name: {value}}
	for name, values := range c.header {
		header[name] = values
	}
	c.header = header
	return c
}

// open takes a route like "GET /v1/health".
func (c apiClient) open(route, body string) *http.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.url+path, strings.NewReader(body))
	must(c.t, err)
	if c.header != nil {
		req.Header = c.header
	}
	response, err := (&http.Transport{DialContext: c.dial, DisableKeepAlives: true}).RoundTrip(req)
	must(c.t, err)
	return response
}

type testReply struct {
	header http.Header
	body   []byte
}

func (r testReply) into(t *testing.T, v any) {
	t.Helper()
	must(t, json.Unmarshal(r.body, v))
}

// want checks a request's status, and the code of its error.
func (c apiClient) want(route, body string, status int, code string) testReply {
	c.t.Helper()
	response := c.open(route, body)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(c.t, err)
	var failure Failure
	_ = json.Unmarshal(text, &failure) // a list has no code
	if response.StatusCode != status || failure.Error.Code != code {
		c.t.Errorf("%s %.80s gave %d %.300s; want %d %s", route, body, response.StatusCode, text, status, code)
	}
	return testReply{response.Header, text}
}
