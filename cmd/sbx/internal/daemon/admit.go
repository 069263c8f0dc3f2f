package daemon

import (
	"context"
	"net"
	"net/http"
	"strings"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

type connKey struct{}

// admit finds out who makes a request, and whether they may. It passes a tenant's on to that tenant's daemon.
func (d *daemon) admit(h handler, guarded bool) http.HandlerFunc {
	forward := func(w http.ResponseWriter, r *http.Request) { d.tenants.Forward(w, r, principal.Of(r.Context())) }
	if h.options&watches == 0 {
		forward = d.counted(forward)
	}
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancelCause(r.Context())
		defer cancel(nil)
		if h.options&creates == 0 {
			r.Header.Del(sessionproto.KeyHeader) // only a route that creates is ever replayed
		}
		who, valid, err := d.identifyCaller(h, r, guarded)
		if err == nil {
			err = d.permit(h, who, guarded)
		}
		if err != nil {
			w.Header().Set("Connection", "close") // or the server would wait for a stranger's body
			fail(w, err)
			return
		}
		if valid != nil {
			conn := r.Context().Value(connKey{}).(net.Conn)
			defer context.AfterFunc(valid, func() {
				cancel(problem.New(problem.Unauthorized, "the token was removed or has expired"))
				conn.Close()
			})()
		}
		r = r.WithContext(principal.With(ctx, who))
		if who.Tenant != d.tenant && h.options&operators == 0 && (!guarded || h.options&whereChecked == 0) {
			forward(w, r)
			return
		}
		if err = checkQuery(r, h.Parameters); err == nil && h.options&onWorkspace != 0 {
			err = d.checkCovered(who, r.PathValue("name"))
		}
		if err != nil {
			w.Header().Set("Connection", "close")
			fail(w, err)
			return
		}
		if h.options&onWorkspace != 0 && who.Label != "" {
			go d.endWithLabel(ctx, who, r.PathValue("name"), r.Context().Value(connKey{}).(net.Conn))
		}
		h.serve(d.discreet(w, who), r)
	}
}

// identifyCaller also gives, for a token that this daemon has checked, a context that ends with it.
func (d *daemon) identifyCaller(h handler, r *http.Request, guarded bool) (who principal.Principal, valid context.Context, err error) {
	switch {
	case h.options&public != 0:
		who.Tenant = d.tenant
		return who, nil, nil
	case guarded:
		who, valid, err = d.tokens.Identify(bearer(r))
		// No token had the tenants' workspaces before there were tenants, so none has them now.
		if name := r.Header.Get(sessionproto.TenantHeader); err == nil && name != "" && name != who.Tenant {
			err = problem.New(problem.Forbidden, "the token %s may not act as the tenant %.80q", who.Token, name).
				Next("unset SBX_TENANT, or use a token that was made with --tenant")
		}
		return who, valid, err
	}
	if who, err = principal.Read(r.Header); err == nil {
		who, err = who.ActAs(r.Header)
	}
	if who == (principal.Principal{}) {
		who.Tenant = d.tenant
	}
	if err == nil && d.tenant != "" && who.Tenant != d.tenant {
		err = problem.New(problem.Forbidden, "this daemon serves another tenant").Next("ask the operator's daemon")
	}
	return who, nil, err
}

func (d *daemon) permit(h handler, who principal.Principal, guarded bool) error {
	switch {
	case h.options&passedOn != 0 && guarded && who.Tenant == "":
		return who.Forbidden("use this route")
	case h.options&operators != 0 && d.tenant != "" && h.options&anyDaemon == 0:
		return who.Forbidden("use this route")
	}
	return h.Access.Check(who)
}

func bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}
