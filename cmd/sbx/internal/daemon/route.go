package daemon

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"

	"sbx/cmd/sbx/internal/daemon/idempotency"
	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/proto/sessionproto"
)

// A routeOption says how a route differs from the usual.
type routeOption int

const (
	// watches neither holds an upgrade back nor sets one off.
	watches routeOption = 1 << iota
	// ownerOnly is refused over TCP. With any of these a token could outlast its removal, or reach the host.
	ownerOnly
	// creates takes an idempotency key.
	creates
	public

	// A route with none of the next four is refused to tenants and to narrowed tokens. [principal.Access] has their meanings.
	forTenants
	reads
	onWorkspace
	filters

	// passedOn is for the owner, tenants and the tokens of routers. A daemon's own tokens never had it.
	passedOn
	// operators is served by the operator's daemon, whoever asks, and by a tenant's only with anyDaemon.
	operators
	anyDaemon
	// whereChecked is served by the daemon that has checked the token, if one has.
	whereChecked
)

// A handler serves a route, and says what it takes and gives.
type handler struct {
	openapi.Operation
	options routeOption
	serve   http.HandlerFunc
}

// as completes a handler. The ID names it in the OpenAPI document and in metrics, and never changes.
func (h handler) as(pattern, id, summary string, options ...routeOption) handler {
	h.Pattern, h.ID, h.Summary = pattern, id, summary
	for _, option := range options {
		h = h.with(option)
	}
	return h
}

// all adds an option to each of a group of routes.
func all(option routeOption, group []handler) []handler {
	for i, h := range group {
		group[i] = h.with(option)
	}
	return group
}

func (h handler) with(option routeOption) handler {
	option &^= h.options
	h.options |= option
	if option&creates != 0 {
		h = h.taking(openapi.Parameter{Name: sessionproto.KeyHeader, Header: true, Type: "string", About: "A repeat with the same key gives the first result."})
	}
	if option&ownerOnly != 0 {
		h.Summary += " (not over TCP)"
	}
	if option&passedOn != 0 {
		h.Summary += " (over TCP only for tenants and through a router)"
	}
	for own, access := range map[routeOption]principal.Access{
		ownerOnly: principal.OwnerOnly, forTenants: principal.ForTenants, reads: principal.Reads, onWorkspace: principal.OnWorkspace, filters: principal.Filters,
	} {
		if option&own != 0 {
			h.Access |= access
		}
	}
	h.Public = h.options&public != 0
	return h
}

func (h handler) taking(parameters ...openapi.Parameter) handler {
	h.Parameters = slices.Concat(h.Parameters, parameters)
	return h
}

func flag(name, about string) openapi.Parameter {
	return openapi.Parameter{Name: name, Type: "boolean", About: about}
}

// none is the request or the result of a call that has none.
type none = struct{}

func typeOf[T any]() reflect.Type {
	if t := reflect.TypeFor[T](); t != reflect.TypeFor[none]() {
		return t
	}
	return nil
}

// operation serves a call whose request and result are JSON.
func operation[Request, Result any](d *daemon, do func(ctx context.Context, name string, req Request) (Result, error)) handler {
	return exchange(d, func(c *call, req Request) (Result, error) { return do(c.ctx, c.name, req) })
}

// exchange is operation for those that need more of the call.
func exchange[Request, Result any](d *daemon, do func(*call, Request) (Result, error)) handler {
	return exchangeOnce(d, do, nil)
}

// A finder is the Find of an [idempotency.Work].
type finder[Request, Result any] func(ctx context.Context, name string, req Request) (_ Result, found bool, _ error)

// creating is operation for a call whose work can be found again, should the daemon die before it has recorded the result.
func creating[Request, Result any](d *daemon, do func(context.Context, string, Request) (Result, error), find finder[Request, Result]) handler {
	return exchangeOnce(d, func(c *call, req Request) (Result, error) { return do(c.ctx, c.name, req) }, find)
}

func exchangeOnce[Request, Result any](d *daemon, do func(*call, Request) (Result, error), find finder[Request, Result]) handler {
	return handler{Operation: openapi.Operation{Request: typeOf[Request](), Result: typeOf[Result]()}, serve: func(w http.ResponseWriter, r *http.Request) {
		var req Request
		if err := decode(w, r, &req); err != nil {
			fail(w, err)
			return
		}
		answer(d, w, r, func(c *call) (Result, error) {
			key := r.Header.Get(sessionproto.KeyHeader)
			if key == "" {
				return do(c, req)
			}
			work := idempotency.Work[Result]{Do: func(ctx context.Context) (Result, error) {
				c.ctx = ctx
				return do(c, req)
			}}
			if find != nil {
				work.Find = func(ctx context.Context) (Result, bool, error) { return find(ctx, c.name, req) }
			}
			result, replayed, err := idempotency.Once(c.ctx, d.replies, callerKey(principal.Of(c.ctx)), key, []any{r.URL.Path, req}, work)
			if replayed {
				w.Header().Set(sessionproto.ReplayHeader, "true")
			}
			return result, err
		})
	}}
}

// receiving serves a call whose request is a body of any length, which do reads.
func receiving[Result any](d *daemon, do func(*call) (Result, error)) handler {
	return handler{Operation: openapi.Operation{Upload: binaryType, Result: typeOf[Result]()}, serve: func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // a refusal need not wait for the rest
		w.Header().Set("Connection", "close")
		answer(d, w, r, do)
	}}
}

// sending serves a call whose result is a body of any length. Its status goes out with the first write.
func sending(d *daemon, mediaType string, line reflect.Type, do func(*call, io.Writer) error) handler {
	return handler{Operation: openapi.Operation{Download: mediaType, Result: line}, serve: func(w http.ResponseWriter, r *http.Request) {
		body := &flushing{w: w, mediaType: mediaType}
		c := newCall(r)
		c.ctx = noticesInHeader(c.ctx, w.Header(), &body.mu)
		switch err := do(c, body); {
		case err == nil:
			_, _ = body.Write(nil) // fails only if the client has gone
		case !body.began:
			fail(w, err)
		default:
			if c.ctx.Err() == nil && d.quitting.Err() == nil {
				d.log.Warn("a reply was cut short", "path", r.URL.Path, "error", err)
			}
			panic(http.ErrAbortHandler) // the only way left to say that it is not whole
		}
	}}
}

func named[Result any](d *daemon, do func(context.Context, string) (Result, error)) handler {
	return operation(d, func(ctx context.Context, name string, _ none) (Result, error) { return do(ctx, name) })
}

func get[Result any](d *daemon, do func() (Result, error)) handler {
	return named(d, func(context.Context, string) (Result, error) { return do() })
}

func removing(d *daemon, do func(name string) error) handler {
	return named(d, func(_ context.Context, name string) (none, error) { return none{}, do(name) })
}

func paging() []openapi.Parameter {
	return []openapi.Parameter{
		{Name: "offset", Type: "integer", About: "How many to skip."},
		{Name: "limit", Type: "integer", About: fmt.Sprintf("How many to give, at most and by default %d.", sessionproto.MaxPage)},
	}
}

func listing[Item any](d *daemon, do func() ([]Item, error)) handler {
	return listingCovered(d, do, nil)
}

// listingCovered is listing for a route that gives a held token only what it covers.
func listingCovered[Item any](d *daemon, do func() ([]Item, error), covers func(principal.Principal, Item) bool) handler {
	return exchange(d, func(c *call, _ none) ([]Item, error) {
		offset, limit, err := c.page()
		if err != nil {
			return nil, err
		}
		all, err := do()
		if who := principal.Of(c.ctx); covers != nil && who.Held() {
			all = slices.DeleteFunc(slices.Clone(all), func(item Item) bool { return !covers(who, item) })
		}
		all = all[min(offset, len(all)):]
		return all[:min(limit, len(all))], err
	}).taking(paging()...)
}
