package preview

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
)

const (
	// tokenName is that of the query parameter and of the cookie.
	tokenName   = "sbx_token"
	tokenHeader = "Sbx-Token"
)

// A target is one port of one workspace.
type target struct {
	name string
	port uint16
	id   string
	// now is the name that the workspace has by now. An address keeps the one that it was made with.
	now string
}

// handler serves the previews on the daemon's loopback.
type handler struct {
	record
	workspaces Workspaces
	log        *log.Logger
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	site{scheme: "http", log: h.log, check: func(token string) (pass, bool) {
		t, ok := h.verify(token)
		return pass{token: token, ownHost: h.ownHost(t), plainHost: h.plainHost(), dial: func(ctx context.Context) (net.Conn, error) {
			return h.workspaces.Dial(ctx, t.now, t.port)
		}}, ok
	}}.serve(w, r)
}

func (h *handler) sign(purpose string, t target) []byte {
	mac := hmac.New(sha256.New, h.Secret)
	fmt.Fprintf(mac, "%s %q %d %q", purpose, t.name, t.port, t.id)
	return mac.Sum(nil)
}

func (h *handler) token(t target) string {
	return fmt.Sprintf("%s.%d.%x", t.name, t.port, h.sign("token", t)[:16])
}

func (h *handler) verify(token string) (t target, ok bool) {
	name, rest, _ := strings.Cut(token, ".")
	number, _, _ := strings.Cut(rest, ".")
	port, err := strconv.ParseUint(number, 10, 16)
	if err != nil {
		return t, false
	}
	for _, now := range append([]string{name}, h.workspaces.RenamedFrom(name)...) {
		id, err := h.workspaces.Identify(now)
		if t = (target{name, uint16(port), id, now}); err == nil && hmac.Equal([]byte(token), []byte(h.token(t))) {
			return t, true
		}
	}
	return t, false
}

// plainHost is for programs, not all of which can resolve a name under localhost.
func (h *handler) plainHost() string { return "127.0.0.1:" + strconv.Itoa(h.Port) }

// ownHost is for browsers. It makes each preview a site apart. Cookies go to
// every port of a host, so it must also be a name that other users cannot guess.
// It is one label, as that is all that some frameworks allow under localhost.
func (h *handler) ownHost(t target) string {
	return fmt.Sprintf("%.40s-%d-%x.localhost:%d", t.name, t.port, h.sign("host", t)[:8], h.Port)
}

// cutToken takes the token out of a query or a Cookie header, and leaves the rest byte for byte.
func cutToken(list, separator, name string) (rest string, tokens []string) {
	var kept []string
	for item := range strings.SplitSeq(list, separator) {
		if token, found := strings.CutPrefix(strings.TrimSpace(item), name+"="); found {
			tokens = append(tokens, token)
		} else {
			kept = append(kept, item)
		}
	}
	return strings.TrimSpace(strings.Join(kept, separator)), tokens
}
