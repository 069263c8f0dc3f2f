// Package envd serves what E2B's SDKs ask of the daemon inside a sandbox: commands, terminals, files and watches.
// It runs on the host and translates each call into sbx's own API, so that an image needs nothing in it.
package envd

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"sbx/pkg/client"
)

const (
	// Version is what the SDKs are told. They decide by it which calls and encodings they may use.
	Version = "0.6.4"
	// Port is where the SDKs believe these services to be.
	Port = 49983

	filesPath  = "/files"
	healthPath = "/health"
)

// A Sandbox is the target of one call.
type Sandbox struct {
	Workspace, ID string
	// User acts when the call names nobody.
	User string
}

// A Server keeps nothing of its own: commands and watches live in the guest.
type Server struct {
	client *client.Client
	mux    *http.ServeMux
}

// New makes a server that reaches workspaces through c.
func New(c *client.Client) *Server {
	s := &Server{client: c, mux: http.NewServeMux()}
	s.mux.HandleFunc("GET "+healthPath, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	s.mux.HandleFunc("GET "+filesPath, s.download)
	s.mux.HandleFunc("POST "+filesPath, s.upload)
	mount(s.mux, append(s.processMethods(), s.filesystemMethods()...))
	return s
}

// Serves reports whether path belongs to these services.
func Serves(path string) bool {
	return path == filesPath || path == healthPath || strings.HasPrefix(path, processService) || strings.HasPrefix(path, filesystemService)
}

// Serve answers a call whose sandbox runs, and whose token or signature has been checked.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, box Sandbox) {
	user, _, _ := r.BasicAuth()
	if r.URL.Path == filesPath {
		user = r.URL.Query().Get("username") // which is what a signature covers
	}
	box.User = cmp.Or(user, box.User)
	s.mux.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), sandboxKey{}, box)))
}

type sandboxKey struct{}

// sandboxOf gives a call's target, with the user that the call has named.
func sandboxOf(ctx context.Context) Sandbox { return ctx.Value(sandboxKey{}).(Sandbox) }
