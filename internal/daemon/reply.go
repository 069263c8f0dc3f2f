package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"sbx/internal/problem"
	"sbx/internal/progress"
	"sbx/internal/units"
	"sbx/internal/wire"
	"sbx/pkg/api"
)

// maxBody leaves room for the longest command line that Linux takes, with JSON's escapes.
const maxBody = 8 * units.MiB

// operation serves a call whose request and result are JSON, with progress if the client asks for it.
func operation[Request, Result any](d *daemon, do func(ctx context.Context, name string, req Request) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var req Request
		if err := decode(w, r, &req); err != nil {
			fail(w, err)
			return
		}
		ctx := r.Context()
		var lines *stream
		if r.Header.Get("Accept") == wire.StreamType {
			lines = &stream{w: w}
			ctx = progress.With(ctx, lines.progress)
		}
		began := time.Now()
		result, err := do(ctx, r.PathValue("name"), req)
		if r.Method != http.MethodGet {
			d.log.Info(r.Method, "path", r.URL.Path, "took", time.Since(began).Round(time.Millisecond), "error", err)
		}
		switch {
		case lines != nil && err != nil:
			lines.end(wire.Line[Result]{Error: wire.Error(err)})
		case lines != nil:
			lines.end(wire.Line[Result]{Result: &result})
		case err != nil:
			fail(w, err)
		default:
			respond(w, http.StatusOK, result)
		}
	}
}

// decode refuses unknown fields, so that an older daemon does not ignore what a newer client asked for.
func decode(w http.ResponseWriter, r *http.Request, v any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(v); err != nil && !errors.Is(err, io.EOF) {
		return problem.New(problem.Invalid, "the request cannot be read: %w", err).
			Next("if the daemon is an older sbx, run `sbx daemon stop` and try again")
	}
	// The server notices a client that has gone only once the body is read to its end.
	_, err := io.Copy(io.Discard, io.LimitReader(r.Body, maxBody))
	return err
}

func respond(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has gone
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch problem.From(err).Code {
	case problem.Invalid:
		status = http.StatusBadRequest
	case problem.NotFound:
		status = http.StatusNotFound
	case problem.Exists, problem.Conflict, problem.Canceled:
		status = http.StatusConflict
	case problem.Unavailable:
		status = http.StatusServiceUnavailable
	case problem.NoRoom:
		status = http.StatusInsufficientStorage
	case problem.Timeout:
		status = http.StatusGatewayTimeout
	}
	respond(w, status, wire.Line[none]{Error: wire.Error(err)})
}

// A stream is a reply in lines.
type stream struct {
	mu    sync.Mutex
	w     http.ResponseWriter
	ended bool
	last  progress.Event
	sent  time.Time
}

func (s *stream) progress(e progress.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sameStep := e.Notice == "" && e.Output == "" && e.Step == s.last.Step && (e.Total == 0 || e.Done < e.Total)
	if s.ended || sameStep && time.Since(s.sent) < 50*time.Millisecond {
		return
	}
	s.last, s.sent = e, time.Now()
	s.write(wire.Line[none]{Progress: (*api.Progress)(&e)})
	_ = http.NewResponseController(s.w).Flush()
}

func (s *stream) end(line any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.write(line)
}

func (s *stream) write(line any) {
	s.w.Header().Set("Content-Type", wire.StreamType)
	// A client that has stopped reading, as after Ctrl-Z, must not hold the operation up for ever.
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(time.Minute))
	_ = json.NewEncoder(s.w).Encode(line) // a failure cancels the request's context
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Time{})
}
