package daemon

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// A call is a request that is being served.
type call struct {
	*http.Request
	ctx  context.Context
	name string
	// lines is nil unless the client has asked for a reply in lines.
	lines *stream
}

func newCall(r *http.Request) *call {
	return &call{Request: r, ctx: r.Context(), name: r.PathValue("name")}
}

func (c *call) text(name string) string { return c.URL.Query().Get(name) }

// flag takes what checkQuery has let through.
func (c *call) flag(name string) bool { return c.text(name) == "true" }

func (c *call) number(name string, usual, most int64) (int64, error) {
	if !c.URL.Query().Has(name) {
		return usual, nil
	}
	n, err := strconv.ParseInt(c.text(name), 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, problem.New(problem.Invalid, "%s=%.40q is out of range", name, c.text(name)).Next("give a whole number from 0 to %d", most)
	}
	return n, nil
}

func (c *call) page() (offset, limit int, _ error) {
	from, badOffset := c.number("offset", 0, math.MaxInt32)
	count, badLimit := c.number("limit", sessionproto.MaxPage, sessionproto.MaxPage)
	return int(from), int(count), cmp.Or(badOffset, badLimit)
}

// checkQuery refuses unknown parameters, so that a misspelt one is not taken for absent.
func checkQuery(r *http.Request, known []openapi.Parameter) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return problem.New(problem.Invalid, "the query cannot be read: %v", err).Next("escape its values")
	}
	for _, p := range known {
		value := query.Get(p.Name)
		switch {
		case p.Header:
			continue
		case p.Required && value == "":
			return problem.New(problem.Invalid, "the parameter %s is missing", p.Name).Next("add it to the query")
		case p.Type == "boolean" && query.Has(p.Name) && value != "true" && value != "false":
			return problem.New(problem.Invalid, "%s=%.40q is neither true nor false", p.Name, value).Next("write one of those")
		}
		query.Del(p.Name)
	}
	query.Del(sessionproto.TenantMark)
	for name := range query {
		return problem.New(problem.Invalid, "the route has no parameter %.40q", name).Next("/v1/openapi.json lists them")
	}
	return nil
}

// untilQuit is for a reply that could go on for ever. A reader that has
// stopped, as after Ctrl-Z, must not keep the daemon from going.
func (d *daemon) untilQuit(h handler) handler {
	serve := h.serve
	h.serve = func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(d.quitting, func() {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
			cancel()
		})()
		serve(w, r.WithContext(ctx))
	}
	h.options |= watches
	return h
}
