package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/measure"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
	"sbx/internal/base/version"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// maxBody leaves room for the longest command line that Linux takes, with JSON's escapes.
const maxBody = 8 * units.MiB

const binaryType = "application/octet-stream"

// Failure is exported for its name in the OpenAPI document.
type Failure struct {
	Error api.Error `json:"error"`
}

// answer replies with what do gives: as JSON, or in lines with its progress if the client asks for those.
func answer[Result any](d *daemon, w http.ResponseWriter, r *http.Request, do func(*call) (Result, error)) {
	c, began := newCall(r), time.Now()
	var mu sync.Mutex
	notices := http.Header{}
	if r.Header.Get("Accept") == sessionproto.StreamType {
		c.lines = &stream{w: w}
		c.ctx = progress.With(c.ctx, c.lines.progress)
	} else {
		c.ctx = noticesInHeader(c.ctx, notices, &mu)
	}
	if r.Header.Get(sessionproto.QuietHeader) != "" {
		c.ctx = progress.WithUnseen(c.ctx)
	}
	result, err := do(c)
	if r.Method != http.MethodGet {
		d.log.Info(r.Method, "path", r.URL.Path, "token", principal.Of(c.ctx).Token, "took", time.Since(began).Round(time.Millisecond), "error", err)
	}
	mu.Lock()
	maps.Copy(w.Header(), notices.Clone())
	mu.Unlock()
	switch {
	case c.lines != nil && err != nil:
		c.lines.end(sessionproto.Line[Result]{Error: sessionproto.Error(err)})
		measure.NoteStatus(w, statusOf(err))
	case c.lines != nil:
		c.lines.end(sessionproto.Line[Result]{Result: &result})
	case err != nil:
		fail(w, err)
	default:
		respond(w, http.StatusOK, result)
	}
}

// noticesInHeader is for the replies that have no other place for them.
func noticesInHeader(ctx context.Context, header http.Header, mu *sync.Mutex) context.Context {
	return progress.With(ctx, func(e progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		if e.Notice != "" && len(header[sessionproto.NoticeHeader]) < 16 {
			header.Add(sessionproto.NoticeHeader, fmt.Sprintf("%.1000s", termtext.Line(e.Notice)))
		}
	})
}

// decode refuses unknown fields, so that neither a misspelt one nor a newer client's is ignored.
func decode(w http.ResponseWriter, r *http.Request, v any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(v); errors.As(err, new(*http.MaxBytesError)) {
		return problem.New(problem.Invalid, "the request is longer than %s", units.FormatSize(maxBody)).Next("write large data to a file")
	} else if err != nil && !errors.Is(err, io.EOF) {
		return unreadable(err)
	}
	// The server notices a client that has gone only once the body is read to its end.
	_, err := io.Copy(io.Discard, io.LimitReader(r.Body, maxBody))
	return err
}

// unreadable puts a decoder's error in the terms of the API.
func unreadable(err error) error {
	// encoding/json has no type for this error.
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return problem.New(problem.Invalid, "the request has an unknown field %.100s", field).
			Next("check its spelling; /v1/openapi.json lists the fields that sbx %s takes", version.String())
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return problem.New(problem.Invalid, "the field %.100q cannot be a JSON %.40s", wrong.Field, wrong.Value).Next("/v1/openapi.json gives its type")
	}
	return problem.New(problem.Invalid, "the request cannot be read: %w", err).Next("send one JSON object, as /v1/openapi.json describes")
}

func respond(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has gone
}

func fail(w http.ResponseWriter, err error) {
	if statusOf(err) == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	respond(w, statusOf(err), Failure{*sessionproto.Error(err)})
}

// statusOf keeps 5xx for the daemon's own failures. Repeating any other request as it is will not help.
func statusOf(err error) int {
	switch sessionproto.Problem(err).Code {
	case problem.Invalid:
		return http.StatusBadRequest
	case problem.Unauthorized:
		return http.StatusUnauthorized
	case problem.Forbidden:
		return http.StatusForbidden
	case problem.NotFound:
		return http.StatusNotFound
	case problem.Exists, problem.Conflict, problem.Canceled, problem.NoRoom:
		return http.StatusConflict
	case problem.Unavailable:
		return http.StatusFailedDependency
	case problem.Timeout:
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}

// flushing is a body whose every write goes out at once.
type flushing struct {
	w         http.ResponseWriter
	mediaType string

	mu    sync.Mutex // also guards the header
	began bool
}

func (f *flushing) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.began {
		f.began = true
		f.w.Header().Set("Content-Type", f.mediaType)
	}
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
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
	sameStep := e.Notice == "" && e.Output == "" && e.Step == s.last.Step && e.Log == s.last.Log && (e.Total == 0 || e.Done < e.Total)
	if s.ended || sameStep && time.Since(s.sent) < 50*time.Millisecond {
		return
	}
	s.last, s.sent = e, time.Now()
	s.write(sessionproto.Line[none]{Progress: (*api.Progress)(&e)})
	_ = http.NewResponseController(s.w).Flush()
}

// output gives a writer for one of a command's streams. A slow client holds the command up, as a pipe would.
func (s *stream) output(name string) io.Writer { return outputWriter{s, name} }

type outputWriter struct {
	*stream
	name string
}

func (o outputWriter) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.write(sessionproto.Line[none]{Output: &api.Output{Stream: o.name, Data: p}})
	return len(p), http.NewResponseController(o.w).Flush()
}

func (s *stream) end(line any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.write(line)
}

func (s *stream) write(line any) {
	s.w.Header().Set("Content-Type", sessionproto.StreamType)
	// A client that has stopped reading, as after Ctrl-Z, must not hold the operation up for ever.
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(time.Minute))
	_ = json.NewEncoder(s.w).Encode(line) // a failure cancels the request's context
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Time{})
}
