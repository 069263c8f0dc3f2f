// Package caller carries the environment of the command that made a request to
// whoever runs git for it. The daemon and the supervisors outlive logins, so
// their own environment names an ssh agent that is long gone.
//
// An environment may hold secrets. It is kept in memory, and never logged.
package caller

import (
	"context"
	"encoding/base64"
	"net"
	"net/http"
	"strings"
)

const (
	header = "Sbx-Environment"
	// maxEntry and maxTotal keep the header well inside what a server reads.
	maxEntry = 32 << 10
	maxTotal = 256 << 10
)

// Attach adds an environment to a request that may change something.
func Attach(r *http.Request, env []string) {
	if r.Method == http.MethodGet && r.Header.Get("Upgrade") == "" || r.Context().Value(withheld{}) != nil {
		return
	}
	var all []byte
	for _, entry := range env {
		if len(entry) <= maxEntry && len(all)+len(entry) <= maxTotal {
			all = append(append(all, entry...), 0)
		}
	}
	r.Header.Set(header, base64.StdEncoding.EncodeToString(all))
}

type withheld struct{}

// Withhold is for calls that are made on behalf of someone else, who is not to have this process's logins or git identity.
func Withhold(ctx context.Context) context.Context { return context.WithValue(ctx, withheld{}, true) }

// Detach is for a request from elsewhere that is passed on to a Unix socket, where its environment would count.
func Detach(h http.Header) { h.Del(header) }

type key struct{}

// Handler puts what Attach sent into the request's context. An environment can
// name programs to run, so it counts only on the owner's Unix socket.
func Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, local := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
		if all, err := base64.StdEncoding.DecodeString(r.Header.Get(header)); local && err == nil && len(all) > 0 {
			r = r.WithContext(context.WithValue(r.Context(), key{}, strings.Split(strings.TrimSuffix(string(all), "\x00"), "\x00")))
		}
		next.ServeHTTP(w, r)
	})
}

// Env gives the caller's environment, or nil if it sent none.
func Env(ctx context.Context) []string {
	env, _ := ctx.Value(key{}).([]string)
	return env
}
