package daemon

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"syscall"

	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/supervisor"
	"sbx/internal/wire"
	"sbx/pkg/api"
)

func (d *daemon) exec(w http.ResponseWriter, r *http.Request) {
	var req api.ExecRequest
	if err := decode(w, r, &req); err != nil {
		fail(w, err)
		return
	}
	d.handOver(w, r, func(ctx context.Context) (*supervisor.Session, error) {
		return d.workspaces.Exec(ctx, r.PathValue("name"), req)
	})
}

// handOver upgrades the client's connection and gives it to a supervisor.
// From then on the daemon has no part in it, and may be stopped or replaced.
func (d *daemon) handOver(w http.ResponseWriter, r *http.Request, open func(context.Context) (*supervisor.Session, error)) {
	if r.Header.Get("Upgrade") != wire.Upgrade {
		fail(w, problem.New(problem.Invalid, "this route needs the header `Upgrade: %s`", wire.Upgrade))
		return
	}
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {wire.Upgrade}}
	var mu sync.Mutex
	session, err := open(progress.With(r.Context(), func(e progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		if e.Notice != "" {
			header.Add(wire.NoticeHeader, e.Notice)
		}
	}))
	if err != nil {
		fail(w, err)
		return
	}
	defer session.Close()
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		fail(w, err)
		return
	}
	defer conn.Close()
	fmt.Fprint(buffered, "HTTP/1.1 101 Switching Protocols\r\n")
	mu.Lock()
	_ = header.Write(buffered) // Flush reports it
	mu.Unlock()
	fmt.Fprint(buffered, "\r\n")
	if err = buffered.Flush(); err == nil {
		err = session.Hand(conn.(syscall.Conn))
	}
	if err != nil {
		d.log.Warn("could not hand a session over", "path", r.URL.Path, "error", err)
	}
}

func (d *daemon) logs(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if _, err := d.workspaces.Get(name); err != nil {
		fail(w, err)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(d.quitting, cancel)()
	w.Header().Set("Content-Type", "application/octet-stream")
	if err := d.workspaces.Logs(ctx, name, r.URL.Query().Get("follow") == "true", flushing{w}); err != nil && ctx.Err() == nil {
		d.log.Warn("could not send a log", "name", name, "error", err)
		// The status has gone out. A broken reply is the only way left to tell.
		panic(http.ErrAbortHandler)
	}
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}
