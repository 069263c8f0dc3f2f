package preview

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	"sbx/cmd/sbx/internal/recheck"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/sessionproto"
)

// maxTokens bounds the work that a stranger's request causes.
const maxTokens = 4

// A pass is what a valid token opens.
type pass struct {
	token string
	// ownHost is for browsers, and plainHost for programs. Where the preview has no name of its own they are the same.
	ownHost, plainHost string
	dial               func(context.Context) (net.Conn, error)
	// holds, if set, fails once the token has been revoked, or has lost the workspace.
	holds func() error
}

// A site is an address at which previews are served.
type site struct {
	scheme string
	check  func(token string) (pass, bool)
	log    *log.Logger
}

// cookieName has, where browsers allow it, the prefix with which no other host of the domain can set it.
func cookieName(scheme string) string {
	if scheme == "https" {
		return "__Host-" + tokenName
	}
	return tokenName
}

func (s site) serve(w http.ResponseWriter, r *http.Request) {
	query, inQuery := cutToken(r.URL.RawQuery, "&", tokenName)
	cookies, inCookies := cutToken(strings.Join(r.Header.Values("Cookie"), "; "), ";", cookieName(s.scheme))
	p, ok := s.first(inQuery)
	if ok && r.Header.Get("Sec-Fetch-Mode") == "navigate" {
		s.settle(w, r, p, query)
		return
	}
	if ok && r.Header.Get("Sec-Fetch-Site") == "" && r.Header.Get("Origin") == "" {
		s.setCookie(w, p) // for a program with a cookie jar
	}
	if !ok {
		p, ok = s.first(r.Header.Values(tokenHeader))
	}
	if !ok {
		p, ok = s.first(inCookies)
		ok = ok && (r.Host == p.ownHost || r.Host == p.plainHost) && s.meant(r)
	}
	switch {
	case !ok:
		refuse(w, http.StatusForbidden, errNoToken())
	case p.ownHost != p.plainHost:
		s.relay(w, r, p, query, cookies)
	case r.Header.Get("Service-Worker") != "":
		// It would stay in the browser, and see the tokens of the previews that are opened later.
		refuse(w, http.StatusForbidden, problem.New(problem.Forbidden, "a preview that shares its origin cannot have a service worker").Next("ask the operator to give previews a domain"))
	default:
		w.Header().Add("Vary", "Cookie") // or a browser would show one preview's files in the next
		s.relay(w, r, p, query, cookies)
	}
}

func errNoToken() error {
	return problem.New(problem.Forbidden, "this request has no valid token, or comes from another site").Next("open the address that `sbx url NAME PORT` prints")
}

func (s site) first(tokens []string) (pass, bool) {
	for _, token := range tokens[:min(len(tokens), maxTokens)] {
		if p, ok := s.check(token); ok {
			return p, true
		}
	}
	return pass{}, false
}

// settle moves a browser to the preview's own host, and there trades the token in its address for a cookie.
func (s site) settle(w http.ResponseWriter, r *http.Request, p pass, query string) {
	next := *r.URL
	next.Scheme, next.Host = s.scheme, p.ownHost
	if r.Host == next.Host {
		s.setCookie(w, p)
		next.RawQuery = query
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, next.String(), http.StatusTemporaryRedirect)
}

func (s site) setCookie(w http.ResponseWriter, p pass) {
	http.SetCookie(w, &http.Cookie{Name: cookieName(s.scheme), Value: p.token, Path: "/", HttpOnly: true, Secure: s.scheme == "https", SameSite: http.SameSiteLaxMode})
}

// meant reports whether a request is the user's or the preview's own, since a
// browser also adds cookies to those of other pages. Following a link is
// allowed: that is how a sign-in returns, and the other page learns nothing.
func (s site) meant(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return true
	case "":
		origin := r.Header.Get("Origin")
		return origin == "" || origin == s.scheme+"://"+r.Host
	}
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
}

// relay uses a connection for one request, so that a browser's idle one keeps no workspace awake.
func (s site) relay(w http.ResponseWriter, r *http.Request, to pass, query, cookies string) {
	ctx := r.Context()
	if to.holds != nil {
		var stop func()
		ctx, stop = recheck.While(ctx, to.holds)
		defer stop()
	}
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "workspace", query
			p.SetXForwarded()
			p.Out.Header.Set("X-Forwarded-Proto", s.scheme)
			p.Out.Header.Del(tokenHeader)
			if p.Out.Header.Del("Cookie"); cookies != "" {
				p.Out.Header.Set("Cookie", cookies)
			}
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return to.dial(ctx) },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
		FlushInterval: -1,
		ErrorLog:      s.log,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			status := http.StatusBadGateway
			if problem.Is(err, problem.Forbidden) {
				status = http.StatusForbidden
			}
			refuse(w, status, err)
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

func refuse(w http.ResponseWriter, status int, err error) {
	p := sessionproto.Problem(err)
	text := "sbx: " + termtext.Line(p.Message)
	if p.Hint != "" {
		text += fmt.Sprint("\n  next: ", termtext.Line(p.Hint))
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, text, status)
}
