// Package principal says who makes a request, and carries that from the process that checked a
// token to the daemon that does the work.
package principal

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"

	"sbx/internal/base/problem"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// Header counts only from a peer that could do anything anyway: on a daemon's Unix socket, and from a router.
const Header = "Sbx-Principal"

// A Principal is who makes a request. The zero value is the owner of the state directory.
type Principal struct {
	// Token is the name of the token that was shown.
	Token string `json:"token,omitempty"`
	api.Scope
}

// Attach makes p the maker of a request that is passed on, whatever its client has claimed.
func (p Principal) Attach(h http.Header) {
	text, _ := json.Marshal(p) // strings and booleans cannot fail
	h.Set(Header, base64.StdEncoding.EncodeToString(text))
	h.Del("Authorization")
	h.Del(sessionproto.TenantHeader)
	caller.Detach(h)
}

// Read gives what Attach wrote, and the owner if there is nothing.
func Read(h http.Header) (p Principal, _ error) {
	if h.Get(Header) == "" {
		return p, nil
	}
	text, err := base64.StdEncoding.DecodeString(h.Get(Header))
	if err == nil {
		err = json.Unmarshal(text, &p)
	}
	if err != nil {
		return p, problem.New(problem.Invalid, "the header %s cannot be read: %w", Header, err).Next("leave it out")
	}
	return p, nil
}

type key struct{}

// With gives a context from which Of gets p.
func With(ctx context.Context, p Principal) context.Context { return context.WithValue(ctx, key{}, p) }

// Of gives the owner unless With has said otherwise.
func Of(ctx context.Context) Principal {
	p, _ := ctx.Value(key{}).(Principal)
	return p
}
