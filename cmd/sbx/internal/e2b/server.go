// Package e2b serves the API that E2B's SDKs call. It reaches workspaces only
// through sbx's own API, so a sandbox is an ordinary workspace.
package e2b

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"sync"

	"sbx/cmd/sbx/internal/e2b/envd"
	"sbx/internal/base/problem"
	"sbx/internal/proto/caller"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// Options are what a [Server] needs of its daemon.
type Options struct {
	Client *client.Client
	Dir    layout.E2B
	Keys   *Keys
	// Domain is what follows PORT-ID. in a sandbox's host name. Without it, an SDK uses its own setting.
	Domain string
	// Defaults has the driver, the isolation, the size and the egress mode of a sandbox.
	Defaults api.CreateRequest
	// HostRegistries lets a build start from a registry on the host itself.
	HostRegistries bool
	Log            *slog.Logger
	// Busy is called at the start of work that would not outlive the daemon.
	Busy func() (done func())
}

// A Server is the whole API: control calls, and traffic for sandboxes.
type Server struct {
	Options
	// ctx ends when the server is to stop.
	ctx        context.Context
	site       site
	vault      vault
	background sync.WaitGroup
	control    *http.ServeMux
	envd       *envd.Server

	sandboxes *table[record]
	templates *table[template]
	secrets   *table[secret]
	volumes   *table[volume]
	archives  *archives
	// turns has keys of the form KIND/ID.
	turns turns

	// These are by the ID of a sandbox, the name of a template, the ID of a build and the name of a volume.
	samples  sync.Map // []metric
	prepared sync.Map // *preparation
	running  sync.Map // *runningBuild
	keepers  sync.Map // *keeper
}

// Open gives a server that works until ctx ends.
func Open(ctx context.Context, options Options) (*Server, error) { return openAt(ctx, options, site{}) }

func openAt(ctx context.Context, options Options, at site) (*Server, error) {
	s := &Server{Options: options, site: at, vault: options.Client, ctx: caller.Withhold(ctx), envd: envd.New(options.Client), control: http.NewServeMux()}
	var failures [5]error
	s.sandboxes, failures[0] = openTable[record](s.Dir.Sandboxes(), s.Log)
	s.templates, failures[1] = openTable[template](s.Dir.Templates(), s.Log)
	s.secrets, failures[2] = openTable[secret](s.Dir.Secrets(), s.Log)
	s.volumes, failures[3] = openTable[volume](s.Dir.Volumes(), s.Log)
	s.archives, failures[4] = openArchives(s.Dir.Uploads(), maxArchives)
	if err := errors.Join(errors.Join(failures[:]...), os.RemoveAll(s.Dir.Contexts())); err != nil {
		return nil, err
	}
	for _, dir := range []string{s.Dir.Logs(), s.Dir.Contexts()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	s.failInterruptedBuilds()
	s.route()
	s.background.Go(s.keepSweeping)
	return s, nil
}

// Wait returns when the server's context has ended, and its builds have been undone.
func (s *Server) Wait() { s.background.Wait() }

// routes are the calls that need a key, but for those on secrets.
func (s *Server) routes() map[string]handler {
	return map[string]handler{
		"POST /sandboxes":                      s.create,
		"POST /v2/sandboxes":                   s.create,
		"GET /sandboxes":                       s.listRunning,
		"GET /v2/sandboxes":                    s.list,
		"GET /sandboxes/metrics":               unsupportedCall,
		"GET /sandboxes/{id}":                  s.get,
		"DELETE /sandboxes/{id}":               s.kill,
		"POST /sandboxes/{id}/connect":         s.connect,
		"POST /v2/sandboxes/{id}/connect":      s.connect,
		"POST /sandboxes/{id}/resume":          s.connect,
		"POST /sandboxes/{id}/pause":           s.pause,
		"POST /sandboxes/{id}/timeout":         s.setTimeout,
		"PUT /sandboxes/{id}/paused-retention": s.setRetention,
		"POST /sandboxes/{id}/fork":            s.fork,
		"GET /sandboxes/{id}/metrics":          s.metrics,
		"PUT /sandboxes/{id}/network":          s.setNetwork,
		"POST /sandboxes/{id}/snapshots":       s.snapshot,
		"GET /snapshots":                       s.listSnapshots,

		"POST /v3/templates":                     s.requestBuild,
		"POST /v2/templates/{id}/builds/{build}": s.startBuild,
		"GET /templates":                         s.listTemplates,
		"GET /v2/templates":                      s.listTemplates,
		"GET /v2/templates/{id}":                 s.getTemplate,
		"DELETE /templates/{id}":                 s.deleteTemplate,
		// The mux cannot tell /templates/aliases/NAME from /templates/ID/tags.
		"GET /templates/{id}/{part}":                s.templatePart,
		"GET /templates/{id}/files/{hash}":          s.uploadAddress,
		"GET /templates/{id}/builds/{build}/status": s.buildStatus,
		"POST /templates/tags":                      s.assignTags,
		"DELETE /templates/tags":                    s.removeTags,

		"POST /volumes":        s.createVolume,
		"GET /volumes":         s.listVolumes,
		"GET /volumes/{id}":    s.getVolume,
		"DELETE /volumes/{id}": s.deleteVolume,

		"/": unsupportedCall,
	}
}

func (s *Server) route() {
	for pattern, handle := range s.routes() {
		s.control.Handle(pattern, s.answer(s.keyed(handle)))
	}
	for pattern, handle := range secretRoutes() {
		s.control.Handle(pattern, s.answer(s.keyed(func(c *call) error { return handle(s, c) })))
	}
	// These have tokens of their own.
	s.control.Handle("PUT /uploads/{hash}", s.answer(s.upload))
	s.control.Handle("/volumecontent/{id}/{kind}", s.answer(s.volumeContent))
}

// unsupportedCall does not answer 404, which an SDK takes for a thing that is gone.
func unsupportedCall(c *call) error {
	return statusError{http.StatusNotImplemented, problem.New(problem.Invalid, "sbx does not support %.20s %.200q", c.Method, c.URL.Path).Next("docs/guide/e2b.md lists what it does")}
}

// keyed lets a call go on for as long as its key is valid.
func (s *Server) keyed(handle handler) handler {
	return func(c *call) error {
		name, valid, err := s.checkKey(c)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancelCause(c.ctx)
		defer cancel(nil)
		defer context.AfterFunc(valid, func() { cancel(problem.New(problem.Unauthorized, "the key was removed or has expired")) })()
		c.ctx, c.key = ctx, name
		return handle(c)
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer s.Busy()()
	r = r.WithContext(caller.Withhold(r.Context()))
	if to, forSandbox := destinationOf(r); forSandbox {
		s.answer(func(c *call) error { return s.serveSandbox(c, to) }).ServeHTTP(w, r)
		return
	}
	s.control.ServeHTTP(w, r)
}
