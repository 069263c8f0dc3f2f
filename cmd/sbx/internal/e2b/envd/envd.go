// Package envd serves what E2B's SDKs ask of the daemon inside a sandbox: commands, terminals, files and watches.
// It runs on the host and translates each call into sbx's own API, so that an image needs nothing in it.
package envd

import (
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
type Server struct{ client *client.Client }

// New makes a server that reaches workspaces through c.
func New(c *client.Client) *Server { return &Server{client: c} }

// Serves reports whether path belongs to these services.
func Serves(path string) bool {
	return path == filesPath || path == healthPath || strings.HasPrefix(path, "/process.Process/") || strings.HasPrefix(path, "/filesystem.Filesystem/")
}

// Serve answers a call whose sandbox runs, and whose token or signature has been checked.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, _ Sandbox) {
	if r.URL.Path == healthPath {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	http.NotFound(w, r)
}
