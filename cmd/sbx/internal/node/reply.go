package node

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/http"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// A heldReply keeps a daemon's result back until the objects agree with it. Progress goes through at once.
type heldReply struct {
	header http.Header
	// to is nil if the reply is for the node itself.
	to http.ResponseWriter

	status    int
	streaming bool
	cutShort  bool
	rest      []byte
}

func hold(w http.ResponseWriter) *heldReply { return &heldReply{header: w.Header().Clone(), to: w} }

// take runs what writes the reply.
func (h *heldReply) take(forward func()) {
	defer func() {
		if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // a panic's value is not wrapped
			h.cutShort = true
		} else if cause != nil {
			panic(cause)
		}
	}()
	forward()
}

func (h *heldReply) Header() http.Header { return h.header }

func (h *heldReply) WriteHeader(status int) {
	h.status, h.streaming = status, h.to != nil && h.header.Get("Content-Type") == sessionproto.StreamType
	if h.streaming {
		h.begin()
	}
}

func (h *heldReply) begin() {
	maps.Copy(h.to.Header(), h.header)
	h.to.WriteHeader(h.status)
}

func (h *heldReply) Write(p []byte) (int, error) {
	h.rest = append(h.rest, p...)
	for h.streaming && bytes.HasPrefix(h.rest, []byte(`{"progress"`)) {
		end := bytes.IndexByte(h.rest, '\n') + 1
		if end == 0 {
			break
		}
		_, _ = h.to.Write(h.rest[:end]) // the outcome is needed even if the client has gone
		h.rest = h.rest[end:]
	}
	return len(p), nil
}

func (h *heldReply) Flush() {
	if h.streaming {
		_ = http.NewResponseController(h.to).Flush()
	}
}

// failure gives the error that the reply has.
func (h *heldReply) failure() error {
	var line sessionproto.Line[json.RawMessage]
	switch err := json.Unmarshal(h.rest, &line); {
	case !h.cutShort && h.status == http.StatusOK && h.header.Get("Content-Type") != sessionproto.StreamType:
	case h.cutShort || err != nil:
		return problem.New(problem.Unavailable, "the daemon went away before it answered")
	case line.Error != nil:
		return sessionproto.Problem(line.Error)
	}
	return nil
}

// release sends what was kept back.
func (h *heldReply) release() {
	if h.cutShort {
		panic(http.ErrAbortHandler)
	}
	if !h.streaming {
		h.begin()
	}
	_, _ = h.to.Write(h.rest) // fails only if the client has gone
}

// telling is a reply with notices. They count as told only if the client still waits
// when it begins, since the first call after a failover is slow, and often given up.
type telling struct {
	http.ResponseWriter
	call context.Context
	told func()
}

func (t telling) begin() {
	if t.call.Err() == nil {
		t.told()
	}
}

func (t telling) WriteHeader(status int) {
	t.begin()
	t.ResponseWriter.WriteHeader(status)
}

func (t telling) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	t.begin()
	return http.NewResponseController(t.ResponseWriter).Hijack()
}

func (t telling) Unwrap() http.ResponseWriter { return t.ResponseWriter }
