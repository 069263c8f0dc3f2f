package preview

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
)

// maxTokens bounds the work that a stranger's request causes.
const maxTokens = 4

type handler struct {
	record
	workspaces Workspaces
	log        *log.Logger
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query, inQuery := cutToken(r.URL.RawQuery, "&")
	cookies, inCookies := cutToken(strings.Join(r.Header.Values("Cookie"), "; "), ";")
	t, ok := h.first(inQuery)
	if ok && r.Header.Get("Sec-Fetch-Mode") == "navigate" {
		h.settle(w, r, t, query)
		return
	}
	if ok && r.Header.Get("Sec-Fetch-Site") == "" && r.Header.Get("Origin") == "" {
		h.setCookie(w, t) // for a program with a cookie jar
	}
	if !ok {
		t, ok = h.first(r.Header.Values(tokenHeader))
	}
	if !ok {
		t, ok = h.first(inCookies)
		ok = ok && (r.Host == h.ownHost(t) || r.Host == h.plainHost()) && meant(r)
	}
	if !ok {
		refuse(w, http.StatusForbidden, problem.New(problem.Invalid, "this request has no valid token, or comes from another site").
			Next("open the address that `sbx url NAME PORT` prints"))
		return
	}
	h.relay(w, r, t, query, cookies)
}

func (h *handler) first(tokens []string) (target, bool) {
	for _, token := range tokens[:min(len(tokens), maxTokens)] {
		if t, ok := h.verify(token); ok {
			return t, true
		}
	}
	return target{}, false
}

// settle moves a browser to the preview's own host, and there trades the token in its address for a cookie.
func (h *handler) settle(w http.ResponseWriter, r *http.Request, t target, query string) {
	next := *r.URL
	next.Scheme, next.Host = "http", h.ownHost(t)
	if r.Host == next.Host {
		h.setCookie(w, t)
		next.RawQuery = query
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Redirect(w, r, next.String(), http.StatusTemporaryRedirect)
}

func (h *handler) setCookie(w http.ResponseWriter, t target) {
	http.SetCookie(w, &http.Cookie{Name: tokenName, Value: h.token(t), Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
}

// meant reports whether a request is the user's or the preview's own, since a
// browser also adds cookies to those of other pages. Following a link is
// allowed: that is how a sign-in returns, and the other page learns nothing.
func meant(r *http.Request) bool {
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return true
	case "":
		origin := r.Header.Get("Origin")
		return origin == "" || origin == "http://"+r.Host
	}
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
}

// relay uses a connection for one request, so that a browser's idle one keeps no workspace awake.
func (h *handler) relay(w http.ResponseWriter, r *http.Request, t target, query, cookies string) {
	proxy := httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "workspace", query
			p.SetXForwarded()
			p.Out.Header.Del(tokenHeader)
			if p.Out.Header.Del("Cookie"); cookies != "" {
				p.Out.Header.Set("Cookie", cookies)
			}
		},
		Transport: &http.Transport{
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				return h.workspaces.Dial(r.Context(), t.now, t.port)
			},
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 1 << 20,
		},
		FlushInterval: -1,
		ErrorLog:      h.log,
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { refuse(w, http.StatusBadGateway, err) },
	}
	proxy.ServeHTTP(w, r)
}

func refuse(w http.ResponseWriter, status int, err error) {
	p := problem.From(err)
	text := "sbx: " + termtext.Line(p.Message)
	if p.Hint != "" {
		text += fmt.Sprint("\n  next: ", termtext.Line(p.Hint))
	}
	w.Header().Set("Cache-Control", "no-store")
	http.Error(w, text, status)
}
