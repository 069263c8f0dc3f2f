package daemon

import (
	"bytes"
	"errors"
	"net"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

func TestMistakesAreTheClients(t *testing.T) {
	d := startDaemon(t, "")
	for _, c := range []struct {
		route, body string
		status      int
		code        string
	}{
		{"GET /v2/workspaces", "", 404, "not_found"},
		{"GET /v1/workspaces/../tokens", "", 404, "not_found"},
		{"GET /v1//workspaces", "", 404, "not_found"},
		{"PUT /v1/workspaces", "", 405, "not_found"},
		{"GET /v1/workspaces/missing", "", 404, "not_found"},
		{"POST /v1/workspaces/missing/pause", "", 404, "not_found"},
		{"POST /v1/workspaces/missing/forks", "{}", 404, "not_found"},
		{"GET /v1/workspaces/missing/logs", "", 404, "not_found"},
		{"GET /v1/snapshots/missing/archive", "", 404, "not_found"},
		{"DELETE /v1/volumes/missing", "", 404, "not_found"},
		{"GET /v1/workspaces?limt=1", "", 400, "invalid"},
		{"GET /v1/workspaces?limit=10001", "", 400, "invalid"},
		{"GET /v1/workspaces?limit=10000", "", 200, ""},
		{"GET /v1/workspaces?offset=-1", "", 400, "invalid"},
		{"GET /v1/workspaces?offset=%zz", "", 400, "invalid"},
		{"DELETE /v1/workspaces/x?force=yes", "", 400, "invalid"},
		{"GET /v1/workspaces/x/file", "", 400, "invalid"},
		{"PUT /v1/workspaces/x/file?path=a&mode=4755", "", 400, "invalid"},
		{"POST /v1/workspaces/x/previews", `{"port":65536}`, 400, "invalid"},
		{"POST /v1/tokens", `{"name":"a","lifetime":1}`, 400, "invalid"},
		{"POST /v1/tokens", `{"name":7}`, 400, "invalid"},
		{"POST /v1/tokens", `{"name":"a"`, 400, "invalid"},
	} {
		d.owner.want(c.route, c.body, c.status, c.code)
	}
}

func TestTheLimitOfABody(t *testing.T) {
	for size, fits := range map[int64]bool{maxBody: true, maxBody + 1: false} {
		r := httptest.NewRequest("POST", "/", strings.NewReader(`"`+strings.Repeat("x", int(size)-2)+`"`))
		if err := decode(httptest.NewRecorder(), r, new(string)); fits && err != nil || !fits && !problem.Is(err, problem.Invalid) {
			t.Errorf("%d bytes gave %v", size, err)
		}
	}
}

func TestAReplyInLinesEndsWithTheResultOrTheError(t *testing.T) {
	lines := startDaemon(t, "").owner.with("Accept", sessionproto.StreamType)
	lines.want("GET /v1/workspaces/missing", "", 200, "not_found")
	if r := lines.want("GET /v1/workspaces", "", 200, ""); string(r.body) != `{"result":[]}`+"\n" {
		t.Errorf("an empty list is %s", r.body)
	}
}

func TestPages(t *testing.T) {
	d := startDaemon(t, "")
	for _, name := range []string{"a", "b", "c"} {
		d.withToken(name)
	}
	for query, want := range map[string][]string{"": {"a", "b", "c"}, "?offset=1&limit=1": {"b"}, "?offset=2&limit=5": {"c"}, "?offset=9": nil, "?limit=0": nil} {
		var page []api.Token
		d.owner.want("GET /v1/tokens"+query, "", 200, "").into(t, &page)
		if page == nil || !slices.EqualFunc(page, want, func(token api.Token, name string) bool { return token.Name == name }) {
			t.Errorf("%q gave %v", query, page)
		}
	}
}

func TestAKeyReplaysOnlyItsCallersCreate(t *testing.T) {
	d := startDaemon(t, "")
	keyed := d.owner.with(sessionproto.KeyHeader, "k")
	first := keyed.want("POST /v1/volumes", `{"name":"a"}`, 200, "")
	again := keyed.want("POST /v1/volumes", `{"name": "a"}`, 200, "")
	if !bytes.Equal(first.body, again.body) || first.header.Get(sessionproto.ReplayHeader) != "" || again.header.Get(sessionproto.ReplayHeader) != "true" {
		t.Errorf("the first reply was %s, and the second %s", first, again)
	}
	keyed.want("POST /v1/volumes", `{"name":"b"}`, 409, "conflict")
	d.withToken("ci").with(sessionproto.KeyHeader, "k").want("POST /v1/volumes", `{"name":"a"}`, 409, "exists")
	// To replay this one, the daemon would have to store the token's secret.
	keyed.want("POST /v1/tokens", `{"name":"t"}`, 200, "")
	keyed.want("POST /v1/tokens", `{"name":"t"}`, 409, "exists")
}

func TestOneDaemonServesUntilItIsStopped(t *testing.T) {
	d := startDaemon(t, "")
	if err := Run(t.Context(), d.home, layout.Cache(t.TempDir())); !errors.Is(err, ErrRunning) {
		t.Errorf("a second daemon gave %v", err)
	}
	lease := d.owner.open("POST /v1/leases/job", "")
	defer lease.Body.Close()
	d.owner.want("POST /v1/daemon/stop", "", 200, "")
	<-d.done
}

func TestBadSettingsLeaveTheSocketServingAndSSHShut(t *testing.T) {
	d := startDaemon(t, "no-such-setting = 1", "SBX_SSH_LISTEN", "127.0.0.1:0")
	var gateway api.Gateway
	d.owner.want("GET /v1/gateway", "", 200, "").into(t, &gateway)
	if d.info.Problem == "" || gateway.Problem == "" || gateway.Address != "" {
		t.Errorf("the daemon is %+v, and the gateway %+v", d.info, gateway)
	}
}

func TestAConnectionOverTheLimitIsClosed(t *testing.T) {
	tcp, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer tcp.Close()
	l := limited{tcp, make(chan struct{}, 1)}
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", l.Addr().String())
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	dial()
	first, err := l.Accept()
	must(t, err)
	next := make(chan net.Conn, 1)
	go func() {
		conn, _ := l.Accept() // nil tells
		next <- conn
	}()
	if _, err := dial().Read(make([]byte, 1)); err == nil {
		t.Error("the second connection was served")
	}
	first.Close()
	first.Close() // must not free a second slot
	third := dial()
	conn := <-next
	if conn == nil || conn.RemoteAddr().String() != third.LocalAddr().String() {
		t.Fatalf("the free slot went to %v", conn)
	}
	conn.Close()
}
