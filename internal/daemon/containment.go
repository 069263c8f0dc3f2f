package daemon

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"sbx/internal/problem"
	"sbx/internal/secrets"
	"sbx/pkg/api"
)

func (d *daemon) containmentRoutes(mux *http.ServeMux) {
	m, store := d.workspaces, secrets.Store(d.info.Home)
	for pattern, handle := range map[string]http.HandlerFunc{
		"GET /v1/workspaces/{name}/egress":   named(d, func(_ context.Context, name string) (api.EgressReport, error) { return m.Egress(name) }),
		"PATCH /v1/workspaces/{name}/egress": operation(d, m.ChangeEgress),
		"POST /v1/workspaces/{name}/resize":  operation(d, m.Resize),

		"GET /v1/secrets": get(d, store.List),
		"PUT /v1/secrets/{name}": operation(d, func(_ context.Context, name string, req api.SecretValue) (api.StoredSecret, error) {
			return store.Set(name, req.Value)
		}),
		"DELETE /v1/secrets/{name}": named(d, func(_ context.Context, name string) (none, error) { return none{}, store.Remove(name) }),
	} {
		mux.Handle(pattern, d.counted(handle))
	}
	// Like the console's log, it does not hold an upgrade back.
	mux.HandleFunc("GET /v1/workspaces/{name}/audit", d.audit)
}

// audit answers in JSON Lines.
func (d *daemon) audit(w http.ResponseWriter, r *http.Request) {
	var since time.Time
	if text := r.URL.Query().Get("since"); text != "" && since.UnmarshalText([]byte(text)) != nil {
		fail(w, problem.New(problem.Invalid, "since=%q is not a time", text).Next("write it as RFC 3339 does"))
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(d.quitting, cancel)()
	began := false
	err := d.workspaces.Audit(ctx, r.PathValue("name"), since, r.URL.Query().Get("follow") == "true", func(events []api.AuditEvent) error {
		began = true
		w.Header().Set("Content-Type", "application/jsonl")
		for _, e := range events {
			if err := json.NewEncoder(w).Encode(e); err != nil {
				return err
			}
		}
		return http.NewResponseController(w).Flush()
	})
	switch {
	case err != nil && !began:
		fail(w, err)
	case err != nil, ctx.Err() != nil:
		panic(http.ErrAbortHandler) // so that the client does not take the log for whole
	}
}
