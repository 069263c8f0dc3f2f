package daemon

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// An e2bHost runs the E2B server for as long as that is wanted.
type e2bHost struct {
	*daemon
	settings config.Config
	unread   error

	mu      sync.Mutex
	keys    *e2b.Keys
	serving *e2bServing
}

type e2bServing struct {
	server   *e2b.Server
	listener *e2bListener
	stop     func()
}

// e2bRecord lets the next daemon listen where the variables that were printed say.
type e2bRecord struct {
	Address string `json:"address"`
	On      bool   `json:"on"`
}

const e2bFormat = 1

func (d *daemon) e2bRoutes() []handler {
	return []handler{
		operation(d, func(ctx context.Context, _ string, req api.E2BRequest) (api.E2BAccess, error) {
			return d.e2b.start(ctx, req)
		}).
			as("POST /v1/e2b/start", "startE2B", "Serve the E2B API from now on, and give the variables for its SDKs", ownerOnly),
		get(d, func() (none, error) { return none{}, d.e2b.turnOff() }).as("POST /v1/e2b/stop", "stopE2B", "Stop serving the E2B API", ownerOnly),
		listing(d, func() ([]api.Token, error) {
			keys, err := d.e2b.openKeys()
			if err != nil {
				return nil, err
			}
			return keys.List()
		}).as("GET /v1/e2b/keys", "listE2BKeys", "List the keys of the E2B API", ownerOnly),
		removing(d, func(name string) error {
			keys, err := d.e2b.openKeys()
			if err != nil {
				return err
			}
			return keys.Remove(name)
		}).as("DELETE /v1/e2b/keys/{name}", "removeE2BKey", "Revoke a key of the E2B API", ownerOnly),
	}
}

func (h *e2bHost) openKeys() (_ *e2b.Keys, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keys == nil {
		h.keys, err = e2b.OpenKeys(h.home.E2B())
	}
	return h.keys, err
}

func (h *e2bHost) read() (r e2bRecord, _ error) {
	if err := durable.ReadRecord(h.home.E2B().Listener(), e2bFormat, &r); !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	return r, nil
}

// resume serves the API if the last daemon did, or if the settings name an address.
func (h *e2bHost) resume() error {
	last, damage := h.read()
	address, _ := listenAddress(h.settings, config.E2BListen)
	if h.unread != nil || address == "" && (!last.On || h.forbidden() != nil) {
		return damage
	}
	keys, err := h.openKeys()
	if err == nil {
		_, err = h.listen(context.Background(), keys, false)
	}
	return err
}

func (h *e2bHost) forbidden() error {
	if value, source := h.settings.Lookup(config.E2BListen); value == "off" || value == "false" {
		return problem.New(problem.Conflict, "%s turns the E2B API off", source).Next("remove that setting, and run `sbx daemon stop`")
	}
	return nil
}

func (h *e2bHost) start(ctx context.Context, req api.E2BRequest) (api.E2BAccess, error) {
	if h.unread != nil {
		return api.E2BAccess{}, problem.New(problem.Conflict, "the daemon could not read its settings: %w", h.unread).Next("mend them, and run `sbx daemon stop`")
	}
	keys, err := h.openKeys()
	if err = cmp.Or(h.forbidden(), err); err != nil {
		return api.E2BAccess{}, err
	}
	key, err := keys.Ensure(api.TokenRequest{Name: cmp.Or(req.Key, "default"), LifetimeMS: req.LifetimeMS})
	if err != nil {
		return api.E2BAccess{}, err
	}
	serving, err := h.listen(ctx, keys, true)
	if err != nil {
		return api.E2BAccess{}, err
	}
	// An SDK does not wait as long as a build takes.
	if err := serving.server.Prepare(ctx); err != nil && ctx.Err() == nil {
		progress.Notice(ctx, "the template of a plain sandbox is not ready, and the first create tries again: %v", err)
	}
	return api.E2BAccess{Env: serving.listener.variables(key), Certificate: serving.listener.certificate}, nil
}

// listen does nothing if the API is being served. With mayMove it takes another port if the last one is in use.
func (h *e2bHost) listen(ctx context.Context, keys *e2b.Keys, mayMove bool) (*e2bServing, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.serving != nil {
		return h.serving, nil
	}
	last, _ := h.read() // a damaged one is replaced
	address, source := listenAddress(h.settings, config.E2BListen)
	plain, err := net.Listen("tcp", cmp.Or(address, last.Address, "127.0.0.1:0"))
	if err != nil && address == "" && mayMove {
		progress.Notice(ctx, "%s is in use, so the E2B API has moved, and the variables that were printed before are of no use", last.Address)
		plain, err = net.Listen("tcp", "127.0.0.1:0")
	}
	switch {
	case err != nil && address != "":
		return nil, problem.New(problem.Unavailable, "%s, which takes an address like 0.0.0.0:8443: %w", source, err).Next("change it, and run `sbx daemon stop`")
	case err != nil:
		return nil, problem.New(problem.Unavailable, "the E2B API: %w", err).Next("`sbx e2b env` moves it to a free port")
	}
	listener, err := newE2BListener(plain.(*net.TCPListener), h.home.E2B(), h.settings)
	// An address from the settings goes when they do.
	if now := (e2bRecord{plain.Addr().String(), true}); err == nil && address == "" && now != last {
		err = durable.WriteRecord(h.home.E2B().Listener(), e2bFormat, now)
	}
	if err == nil {
		h.serving, err = h.serveOn(listener, keys)
	}
	if err != nil {
		plain.Close()
	}
	return h.serving, err
}

func (h *e2bHost) serveOn(listener *e2bListener, keys *e2b.Keys) (*e2bServing, error) {
	defaults, err := e2bDefaults(h.settings)
	if err != nil {
		return nil, err
	}
	// It has no program, so that a call that comes late cannot start a daemon in place of one that was told to stop.
	own, err := client.New(client.Options{Home: string(h.home), Program: os.DevNull})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(h.quitting)
	hostRegistries, _ := h.settings.Lookup(config.E2BHostRegistries)
	server, err := e2b.Open(ctx, e2b.Options{
		Client: own, Dir: h.home.E2B(), Keys: keys, Domain: listener.domain, Defaults: defaults, HostRegistries: hostRegistries == "true", Log: h.log, Busy: h.holdUpgrade,
	})
	if err != nil {
		cancel()
		return nil, err
	}
	web := &http.Server{
		Handler:           server,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: timeouts.Scale(30 * time.Second),
		// Longer than the SDKs keep a connection, so that none is closed under a request.
		IdleTimeout: 11 * time.Minute,
		ErrorLog:    slog.NewLogLogger(h.log.Handler(), slog.LevelDebug),
	}
	go web.Serve(listener) //nolint:errcheck // it ends when the listener is closed
	h.log.Info("serving the E2B API", "address", listener.Addr())
	stopped := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(stopped)
		// The calls have been canceled. They get a moment to say so.
		grace, done := timeouts.Within(context.Background(), 2*time.Second)
		defer done()
		_ = web.Shutdown(grace)
		web.Close()
		server.Wait()
	})
	return &e2bServing{server, listener, func() { cancel(); <-stopped }}, nil
}

func (h *e2bHost) url() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.serving == nil {
		return ""
	}
	return h.serving.listener.url
}

func (h *e2bHost) turnOff() error {
	if address, source := listenAddress(h.settings, config.E2BListen); address != "" {
		return problem.New(problem.Conflict, "%s has the daemon serve the E2B API", source).Next("remove that setting, and run `sbx daemon stop`")
	}
	if last, _ := h.read(); last.On {
		if err := durable.WriteRecord(h.home.E2B().Listener(), e2bFormat, e2bRecord{Address: last.Address}); err != nil {
			return err
		}
	}
	h.close()
	return nil
}

func (h *e2bHost) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.serving != nil {
		h.serving.stop()
		h.serving = nil
	}
}
