package daemon

import (
	"io/fs"
	"net/http"
	"os"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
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

// counted makes way for a new build of sbx: at the first request that finds
// the program replaced and nothing under way, the daemon goes, and the client starts the next.
func (d *daemon) counted(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		d.mu.Lock()
		// A client over TCP could not start it.
		if d.active == 0 && principalOf(r.Context()).token == "" && d.program.replaced() {
			d.quit()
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
