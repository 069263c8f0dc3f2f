package router

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon/preview"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/cmd/sbx/internal/failover"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/version"
	"sbx/internal/state/layout"
)

// lingerFor is how long a router that is stopping takes new connections, while Kubernetes stops sending them.
const lingerFor = time.Second

// Options are the flags of `sbx router run`.
type Options struct {
	Listen, ProbeListen string
	SSHListen, Domain   string
	Cert, Key, PeerTLS  string
	AdminTokenFile      string
	// Drain is how long calls and sessions have to finish once ctx has ended.
	Drain time.Duration
	Home  layout.Home
	Log   *slog.Logger
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, o Options) error {
	public, badPublic := serverTLS(o.Log, o.Cert, o.Key)
	peer, badPeer := peerTLS(o.Log, o.PeerTLS)
	admin, badAdmin := adminToken(o.Log, o.AdminTokenFile)
	domain, badDomain := preview.ParseDomain(o.Domain, "--domain")
	if err := cmp.Or(badPublic, badPeer, badAdmin, badDomain); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(o.Home.Router()), os.MkdirAll(o.Home.Router(), 0o700)); err != nil {
		return problem.New(problem.Unavailable, "the router has no place for its files: %w", err).Next("set SBX_HOME to a directory that it may write to")
	}
	defer os.RemoveAll(o.Home.Router())
	c, err := cluster.Connect(o.Log)
	if err != nil {
		return err
	}
	// The calls that are being finished need the watches too.
	working, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	r := newRouter(working, c, o.Home, peer, admin, o.Log)
	r.domain = domain
	var ready atomic.Bool
	if o.ProbeListen != "" {
		listener, err := listen("--probe-listen", o.ProbeListen)
		if err != nil {
			return err
		}
		probes := r.server(r.probes(func() bool { return ready.Load() && ctx.Err() == nil }))
		defer probes.Close()
		go probes.Serve(listener) //nolint:errcheck // it ends when it is closed
	}
	c.Watch(working)
	if c.AwaitSync(ctx) != nil {
		return nil
	}
	r.shared.catchUp()
	shutSSH, err := r.listenSSH(working, o.SSHListen)
	if err != nil {
		return err
	}
	defer shutSSH()
	listener, err := listen("--listen", o.Listen)
	if err != nil {
		return err
	}
	server, failed := r.server(r.everything()), make(chan error, 1)
	defer server.Close()
	go func() { failed <- server.Serve(tls.NewListener(gentleListener{listener}, public)) }()
	go failover.Run(ctx, failover.Options{Cluster: c, Log: o.Log, Place: r.placeObject, Stored: r.storedSnapshots})
	ready.Store(true)
	o.Log.Info("serving", "version", version.String(), "address", listener.Addr())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	o.Log.Info("draining", "calls", r.calls.Load())
	time.Sleep(min(lingerFor, o.Drain))
	r.finish(server, o.Drain)
	return nil
}

func listen(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, problem.New(problem.Unavailable, "%s: %w", flag, err).Next("give a free address, like :7443")
	}
	return listener, nil
}

func (r *Router) server(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ReadHeaderTimeout: timeouts.Scale(30 * time.Second),
		IdleTimeout:       e2b.IdleTimeout,
		ErrorLog:          slog.NewLogLogger(r.log.Handler(), slog.LevelDebug),
	}
}

// finish takes no more calls, and waits for those under way. Leases and event streams end at once, since their clients take them up at another router.
func (r *Router) finish(server *http.Server, limit time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	server.RegisterOnShutdown(r.drain)
	_ = server.Shutdown(ctx) // what is left is counted below
	for r.calls.Load() > 0 && pause(ctx, 20*time.Millisecond) {
	}
	if left := r.calls.Load(); left > 0 {
		r.log.Warn("ending the calls and sessions that are left", "calls", left)
	}
}

// probes serves the kubelet and Prometheus, which have no token. A router stays ready while the API server is away.
func (r *Router) probes(ready func() bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "the router is starting or stopping", http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", metricsType)
		r.writeOwnMetrics(w)
	})
	return mux
}
