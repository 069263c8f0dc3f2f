package daemon

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/internal/base/timeouts"
	"sbx/pkg/client"
)

// options lacks the keys and the domain.
func (h *e2bHost) options() (e2b.Options, error) {
	defaults, err := e2bDefaults(h.settings)
	if err != nil {
		return e2b.Options{}, err
	}
	// It has no program, so that a call that comes late cannot start a daemon in place of one that was told to stop.
	own, err := client.New(client.Options{Home: string(h.home), Program: os.DevNull})
	hostRegistries, _ := h.settings.Lookup(config.E2BHostRegistries)
	return e2b.Options{Client: own, Dir: h.home.E2B(), Defaults: defaults, HostRegistries: hostRegistries == "true", Log: h.log, Busy: h.holdUpgrade}, err
}

// serveOn serves the operator's sandboxes itself, and is the front for its tenants'.
func (h *e2bHost) serveOn(listener *e2bListener, keys *e2b.Keys) (*e2bServing, error) {
	options, err := h.options()
	if err != nil {
		return nil, err
	}
	options.Keys, options.Domain = keys, listener.Domain
	ctx, cancel := context.WithCancel(h.quitting)
	server, err := e2b.Open(ctx, options)
	if err != nil {
		cancel()
		return nil, err
	}
	front := e2b.NewFront(e2b.FrontOptions{Tenants: h.tenants, Dial: h.dialTenant, Log: h.log})
	stopped := h.serveWeb(ctx, listener, front.Handler(server), func() {
		front.Close()
		server.Wait()
	})
	h.log.Info("serving the E2B API", "address", listener.Addr())
	return &e2bServing{server, front, listener, func() { cancel(); <-stopped }}, nil
}

// serveWeb serves until ctx ends, and then calls finish.
func (h *e2bHost) serveWeb(ctx context.Context, listener net.Listener, handler http.Handler, finish func()) <-chan struct{} {
	web := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: timeouts.Scale(30 * time.Second),
		IdleTimeout:       e2b.IdleTimeout,
		ErrorLog:          slog.NewLogLogger(h.log.Handler(), slog.LevelDebug),
	}
	go web.Serve(listener) //nolint:errcheck // it ends when the listener is closed
	stopped := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(stopped)
		// The calls have been canceled. They get a moment to say so.
		grace, done := timeouts.Within(context.Background(), 2*time.Second)
		defer done()
		_ = web.Shutdown(grace)
		web.Close()
		finish()
	})
	return stopped
}
