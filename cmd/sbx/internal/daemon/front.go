package daemon

import (
	"context"
	"log/slog"
	"net/http"

	"sbx/cmd/sbx/internal/daemon/openapi"
)

// These let a router, which serves the same routes, keep the same conventions.

// MaxBody is the longest request in JSON.
const MaxBody = maxBody

// Answer replies with what do gives, and with the progress that it reports to its context.
func Answer[Result any](log *slog.Logger, w http.ResponseWriter, r *http.Request, do func(context.Context) (Result, error)) {
	answer(&daemon{log: log}, w, r, func(c *call) (Result, error) { return do(c.ctx) })
}

// Refuse replies with an error.
func Refuse(w http.ResponseWriter, err error) { fail(w, err) }

// Decode reads a request's JSON, and refuses unknown fields.
func Decode(w http.ResponseWriter, r *http.Request, v any) error { return decode(w, r, v) }

// CheckQuery refuses parameters that the operation does not have.
func CheckQuery(r *http.Request, op openapi.Operation) error { return checkQuery(r, op.Parameters) }

// Page gives the part of a list that the request asks for.
func Page[Item any](r *http.Request, all []Item) ([]Item, error) {
	offset, limit, err := newCall(r).page()
	all = all[min(offset, len(all)):]
	return append([]Item{}, all[:min(limit, len(all))]...), err
}
