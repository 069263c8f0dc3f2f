package daemon

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"sync"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// An e2bHost runs the E2B server for as long as that is wanted.
type e2bHost struct {
	*daemon
	settings config.Config
	unread   error

	mu      sync.Mutex
	keys    *e2b.Keys
	serving *e2bServing
	backend *e2bBackend
}

type e2bServing struct {
	server   *e2b.Server
	front    *e2b.Front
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
			as("POST /v1/e2b/start", "startE2B", "Serve the E2B API from now on, and give the variables for its SDKs", ownerOnly, operators),
		named(d, func(ctx context.Context, _ string) (none, error) { return none{}, d.e2b.turnOff(ctx) }).as("POST /v1/e2b/stop", "stopE2B", "Stop serving the E2B API", ownerOnly, operators),
		handler{Operation: openapi.Operation{Upgrades: true}, serve: func(w http.ResponseWriter, r *http.Request) { d.e2b.connect(w, r) }}.
			as("POST "+ConnectE2BPath, "connectE2B", "Pass calls of the E2B API on in a session, as routers and the operator's daemon do", ownerOnly),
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
	wanted := api.TokenRequest{Name: cmp.Or(req.Key, "default"), LifetimeMS: req.LifetimeMS}
	if tenant := principal.Of(ctx).Tenant; tenant != "" {
		return h.startFor(ctx, keys, tenant, wanted)
	}
	key, err := keys.Ensure(wanted)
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
	return serving.access(key), nil
}

func (h *e2bHost) startFor(ctx context.Context, own *e2b.Keys, tenant string, wanted api.TokenRequest) (api.E2BAccess, error) {
	if _, err := h.tenants.Get(tenant); err != nil {
		return api.E2BAccess{}, err
	}
	serving, err := h.listen(ctx, own, true)
	if err != nil {
		return api.E2BAccess{}, err
	}
	key, err := serving.front.EnsureKey(ctx, tenant, wanted)
	if err != nil {
		return api.E2BAccess{}, err
	}
	// It is built once for all tenants. Failing that, the tenant's daemon tries for itself.
	if serving.server.Prepare(ctx) == nil {
		h.tenants.Provide(ctx, tenant, e2b.PlainTemplate)
	}
	return serving.access(key), serving.front.Prepare(ctx, tenant)
}

func (s *e2bServing) access(key string) api.E2BAccess {
	return api.E2BAccess{Env: s.listener.Variables(key), Certificate: s.listener.certificate}
}

// listen does nothing if the API is being served. With mayMove it takes another port if the last one is in use.
func (h *e2bHost) listen(ctx context.Context, keys *e2b.Keys, mayMove bool) (*e2bServing, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.serving != nil {
		return h.serving, nil
	}
	if h.backend != nil {
		return nil, problem.New(problem.Conflict, "this daemon serves the E2B API for routers").Next("run `sbx e2b env` with SBX_HOST naming a router")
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

func (h *e2bHost) url() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.serving == nil {
		return ""
	}
	return h.serving.listener.URL
}

func (h *e2bHost) turnOff(ctx context.Context) error {
	if principal.Of(ctx).Tenant != "" {
		return problem.New(problem.Invalid, "the E2B API has one address for all tenants").Next("revoke the tenant's keys with `sbx e2b key rm`, or stop it for all without the tenant")
	}
	if address, source := listenAddress(h.settings, config.E2BListen); address != "" {
		return problem.New(problem.Conflict, "%s has the daemon serve the E2B API", source).Next("remove that setting, and run `sbx daemon stop`")
	}
	if last, _ := h.read(); last.On {
		if err := durable.WriteRecord(h.home.E2B().Listener(), e2bFormat, e2bRecord{Address: last.Address}); err != nil {
			return err
		}
	}
	h.stopServing()
	return nil
}

func (h *e2bHost) close() {
	h.stopServing()
	h.mu.Lock()
	backend := h.backend
	h.mu.Unlock()
	if backend != nil {
		<-backend.stopped
	}
}

func (h *e2bHost) stopServing() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.serving != nil {
		h.serving.stop()
		h.serving = nil
	}
}
