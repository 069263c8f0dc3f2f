package daemon

import (
	"io/fs"
	"net"
	"net/http"
	"os"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/sys/unixsock"
)

// program is the file that the daemon was started from.
type program struct {
	path string
	info fs.FileInfo
}

func findProgram() program {
	path, _ := os.Executable()
	info, _ := os.Stat("/proc/self/exe")
	return program{path, info}
}

func (p program) replaced() bool {
	now, err := os.Stat(p.path)
	return p.info != nil && (err != nil || !os.SameFile(now, p.info))
}

func fromItself(r *http.Request) bool {
	conn, local := r.Context().Value(connKey{}).(*net.UnixConn)
	if !local {
		return false
	}
	peer, err := unixsock.Peer(conn)
	return err == nil && int(peer.Pid) == os.Getpid()
}

// holdUpgrade keeps the daemon from making way until release is called.
func (d *daemon) holdUpgrade() (release func()) {
	count := func(change int) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.active += change
	}
	count(1)
	return func() { count(-1) }
}

// counted makes way for a new build of sbx: at the first request that finds
// the program replaced and nothing under way, the daemon goes, and the client starts the next.
func (d *daemon) counted(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		d.mu.Lock()
		// A client over TCP could not start it, and nor could the E2B server. The operator's daemon starts a tenant's.
		if d.active == 0 && (principal.Of(r.Context()).Token == "" || d.tenant != "") && d.program.replaced() && !fromItself(r) {
			d.quit()
		}
		if d.called != nil && !fromItself(r) {
			close(d.called)
			d.called = nil
		}
		d.active++
		d.mu.Unlock()
		defer func() {
			d.mu.Lock()
			d.active--
			d.mu.Unlock()
		}()
		if d.quitting.Err() != nil {
			w.Header().Set(sessionproto.RetryHeader, "1")
			w.Header().Set("Connection", "close")
			respond(w, http.StatusServiceUnavailable, Failure{*sessionproto.Error(problem.New(problem.Unavailable, "the daemon is stopping, and has done nothing").Next("try again, which starts a new daemon"))})
			return
		}
		handle(w, r)
	}
}
