package preview

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/caller"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// Use is how a connection of a preview shows in the audit log.
const Use = "preview"

// Public serves previews on the address of the API, for those who have no other way to the host.
//
// It stores nothing. A preview's token is signed with the digest of the API token that asked for it, and each
// request is held to what that token may do by then. So whoever can sign one gains nothing that they lacked.
type Public struct {
	// Domain, if set, has every name below it leading to the API.
	Domain string
	// Maker finds a valid API token by its name, if that may act in the tenant.
	Maker func(token, tenant string) (_ principal.Principal, digest []byte, valid bool)
	// Client has the owner's powers in a tenant.
	Client func(tenant string) (*client.Client, error)
	Log    *log.Logger
}

// A claim is what a token says that it opens.
type claim struct {
	Maker  string `json:"m"`
	Tenant string `json:"t,omitempty"`
	// Name is what the workspace with that ID was called at the time.
	Name string `json:"n"`
	ID   string `json:"i"`
	Port uint16 `json:"p"`
}

func sign(digest []byte, purpose, text string) string {
	mac := hmac.New(sha256.New, digest)
	fmt.Fprintf(mac, "preview %s %s", purpose, text)
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// Address gives the preview of a port, at the address by which r came.
func (p *Public) Address(ctx context.Context, r *http.Request, who principal.Principal, name string, port uint16) (api.Preview, error) {
	_, digest, valid := p.Maker(who.Token, who.Tenant)
	if !valid {
		return api.Preview{}, problem.New(problem.Unauthorized, "the token was removed or has expired")
	}
	c, err := p.Client(who.Tenant)
	if err != nil {
		return api.Preview{}, err
	}
	w, err := c.Get(ctx, name)
	switch {
	case err != nil && sessionproto.Problem(err).Code != problem.NotFound:
		return api.Preview{}, err
	case err != nil || !who.Covers(w.Name, w.Labels):
		return api.Preview{}, names.NoWorkspace(name)
	case w.ID == "":
		return api.Preview{}, problem.New(problem.Conflict, "the record of %s cannot be read", name).Next("`sbx info %s` says why", name)
	}
	if p.domainFor(r) == "" {
		progress.Notice(ctx, "this server has no domain for previews, so in a browser they share one origin: open one at a time, and only those that you trust")
	}
	text, _ := json.Marshal(claim{who.Token, who.Tenant, w.Name, w.ID, port}) // strings and a number cannot fail
	token := base64.RawURLEncoding.EncodeToString(text)
	token += "." + sign(digest, "token", token)
	return api.Preview{URL: Scheme(r) + "://" + r.Host + "/?" + tokenName + "=" + token, Token: token}, nil
}

// Scheme is that by which a request came, also through a proxy that ends TLS.
func Scheme(r *http.Request) string {
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https"
	}
	return "http"
}

// WithPort gives a name the port by which a request came.
func WithPort(name string, r *http.Request) string {
	if _, port, err := net.SplitHostPort(r.Host); err == nil {
		return net.JoinHostPort(name, port)
	}
	return name
}

// domainFor needs no setting on loopback, where browsers resolve the names themselves.
func (p *Public) domainFor(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.Host)
	if p.Domain == "" && Scheme(r) == "http" && (net.ParseIP(host).IsLoopback() || strings.HasSuffix("."+host, ".localhost")) {
		return "localhost"
	}
	return p.Domain
}

// IsRequest tells a request for a preview from one for the API, whose clients send no such token.
func IsRequest(r *http.Request) bool {
	_, inQuery := cutToken(r.URL.RawQuery, "&", tokenName)
	_, inCookies := cutToken(strings.Join(r.Header.Values("Cookie"), "; "), ";", cookieName(Scheme(r)))
	return inQuery != nil || inCookies != nil || r.Header.Get(tokenHeader) != "" || isOwnHost(r.Host)
}

func (p *Public) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	site{scheme: Scheme(r), log: p.Log, check: func(token string) (pass, bool) { return p.check(r, token) }}.serve(w, r)
}

// Wrap leaves to next what is not for a preview.
func (p *Public) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if IsRequest(r) {
			p.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// isOwnHost knows the form NAME-PORT-SIGNATURE.
func isOwnHost(host string) bool {
	label, _, _ := strings.Cut(host, ".")
	parts := strings.Split(label, "-")
	return len(parts) > 2 && len(parts[len(parts)-1]) == 32 && strings.Trim(parts[len(parts)-1], "0123456789abcdef") == ""
}

// verify asks no daemon, so a stranger's request costs nothing.
func (p *Public) verify(token string) (c claim, who principal.Principal, digest []byte, ok bool) {
	text, signature, _ := strings.Cut(token, ".")
	plain, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(plain, &c) != nil {
		return c, who, nil, false
	}
	who, digest, ok = p.Maker(c.Maker, c.Tenant)
	return c, who, digest, ok && !who.ReadOnly && hmac.Equal([]byte(signature), []byte(sign(digest, "token", text)))
}

func (p *Public) check(r *http.Request, token string) (pass, bool) {
	c, who, digest, ok := p.verify(token)
	if !ok {
		return pass{}, false
	}
	to := pass{token: token, ownHost: r.Host, plainHost: r.Host}
	if domain := p.domainFor(r); domain != "" {
		// A maker can sign any claim, so the name must not be able to leave its label.
		to.ownHost = WithPort(fmt.Sprintf("%.24s-%d-%s.%s", names.Slug(c.Name), c.Port, sign(digest, "host", token), domain), r)
		if isOwnHost(r.Host) {
			to.plainHost = ""
		}
	}
	to.dial = func(ctx context.Context) (net.Conn, error) { return p.dial(ctx, c, who) }
	to.holds = func() error {
		if _, _, _, ok := p.verify(token); !ok {
			return errNoToken()
		}
		if who.Label == "" {
			return nil
		}
		// A daemon that does not answer has taken no label off.
		if _, w, err := p.find(r.Context(), c); err == nil && !who.Covers(w.Name, w.Labels) {
			return errNoToken()
		}
		return nil
	}
	return to, true
}

func (p *Public) dial(ctx context.Context, to claim, who principal.Principal) (net.Conn, error) {
	c, w, err := p.find(ctx, to)
	if err != nil {
		return nil, err
	}
	if !who.Covers(w.Name, w.Labels) {
		return nil, errNoToken()
	}
	return c.Dial(caller.Relaying(ctx, Use), w.Name, int(to.Port))
}

// find gives a claim's workspace, whatever it is called by now.
func (p *Public) find(ctx context.Context, to claim) (c *client.Client, w api.Workspace, err error) {
	if c, err = p.Client(to.Tenant); err != nil {
		return nil, w, err
	}
	if w, err = c.Get(ctx, to.Name); err != nil && sessionproto.Problem(err).Code != problem.NotFound {
		return nil, w, err
	}
	if w.ID != to.ID {
		all, err := c.List(ctx) // it has been renamed, or is gone
		if err != nil {
			return nil, w, err
		}
		if at := slices.IndexFunc(all, func(w api.Workspace) bool { return w.ID == to.ID }); at >= 0 {
			w = all[at]
		}
	}
	if w.ID != to.ID || w.ID == "" {
		return nil, w, errNoToken()
	}
	return c, w, nil
}
