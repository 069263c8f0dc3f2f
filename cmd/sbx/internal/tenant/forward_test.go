package tenant

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/internal/sys/unixsock"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inFrontOf gives a server that forwards to a daemon which misbehaves as serve does.
func inFrontOf(t *testing.T, serve http.HandlerFunc) *httptest.Server {
	home := layout.Home(t.TempDir())
	listener, err := unixsock.Listen(home.DaemonSocket())
	must(t, err)
	daemon := &httptest.Server{Listener: listener, Config: &http.Server{Handler: serve}}
	daemon.Start()
	t.Cleanup(daemon.Close)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		Open(home, "").Forward(w, r, principal.Principal{Token: "ci"})
	}))
	t.Cleanup(front.Close)
	return front
}

func TestABodyIsWholeForTheDaemonThatTakesOver(t *testing.T) {
	for _, size := range []int{10, 3 * maxHeld} {
		var calls atomic.Int32
		front := inFrontOf(t, func(w http.ResponseWriter, r *http.Request) {
			if calls.Add(1) < 3 {
				w.Header().Set(sessionproto.RetryHeader, "1")
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			who, _ := principal.Read(r.Header)
			if n, err := io.Copy(io.Discard, r.Body); n != int64(size) || err != nil || who.Token != "ci" || r.Header.Get("Authorization")+r.Header.Get("Sbx-Environment") != "" {
				t.Errorf("the daemon got %d of %d bytes, %v and %v", n, size, err, r.Header)
			}
		})
		request, err := http.NewRequest(http.MethodPost, front.URL, strings.NewReader(strings.Repeat("x", size)))
		must(t, err)
		request.Header = http.Header{"Authorization": {"Bearer secret"}, "Sbx-Environment": {"eA=="}}
		reply, err := front.Client().Do(request)
		must(t, err)
		if reply.Body.Close(); reply.StatusCode != http.StatusOK || calls.Load() != 3 {
			t.Errorf("%d bytes: %s after %d calls", size, reply.Status, calls.Load())
		}
	}
}

func TestAClientThatHangsUpHearsOfTheUndoing(t *testing.T) {
	begun := make(chan struct{})
	front := inFrontOf(t, func(w http.ResponseWriter, r *http.Request) {
		close(begun)
		<-r.Context().Done()
		http.Error(w, "undone", http.StatusConflict)
	})
	conn, err := net.Dial("tcp", front.Listener.Addr().String())
	must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: sbx\r\nContent-Length: 0\r\n\r\n")
	must(t, err)
	<-begun
	must(t, conn.(*net.TCPConn).CloseWrite())
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusConflict {
		t.Errorf("got %s, and not the daemon's answer", reply.Status)
	}
}

func TestAWriteIsNotRepeatedAndACutReplyIsNotWhole(t *testing.T) {
	var calls atomic.Int32
	front := inFrontOf(t, func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1); r.Method == http.MethodGet {
			_, _ = io.WriteString(w, "part")
			_ = http.NewResponseController(w).Flush()
		}
		panic(http.ErrAbortHandler)
	})
	reply, err := front.Client().Post(front.URL, "", nil)
	must(t, err)
	if reply.Body.Close(); reply.StatusCode != http.StatusFailedDependency || calls.Load() != 1 {
		t.Errorf("%s after %d calls", reply.Status, calls.Load())
	}
	reply, err = front.Client().Get(front.URL)
	must(t, err)
	defer reply.Body.Close()
	if text, err := io.ReadAll(reply.Body); err == nil {
		t.Errorf("%q passed for the whole reply", text)
	}
}
