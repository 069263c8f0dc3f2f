package daemon

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/filecopy"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// following serves a call whose result is lines of JSON for as long as the guest has any. A failure after the first is the last line.
func following[Request, Event any](d *daemon, do func(c *call, req Request, send func(Event) error) error) handler {
	operation := openapi.Operation{Request: typeOf[Request](), Download: sessionproto.StreamType, Result: typeOf[Event]()}
	return d.untilQuit(handler{Operation: operation, serve: func(w http.ResponseWriter, r *http.Request) {
		var req Request
		if err := decode(w, r, &req); err != nil {
			fail(w, err)
			return
		}
		c, body := newCall(r), &flushing{w: w, mediaType: sessionproto.StreamType}
		c.ctx = noticesInHeader(c.ctx, w.Header(), &body.mu)
		lines := json.NewEncoder(body)
		switch err := do(c, req, func(e Event) error { return lines.Encode(e) }); {
		case err != nil && !body.began:
			fail(w, err)
		case err != nil && c.ctx.Err() == nil:
			_ = lines.Encode(Failure{*sessionproto.Error(err)}) // fails only if the client has gone
		}
	}})
}

// readFrames runs one of the agent's own programs, and gives take each frame that it prints.
func (d *daemon) readFrames(c *call, req api.ExecRequest, stderr io.Writer, take func(sessionproto.Kind, []byte) error) (api.Exit, error) {
	r, w := io.Pipe()
	taken := make(chan error, 1)
	go func() {
		frames := sessionproto.NewFrames(struct {
			io.Reader
			io.Writer
		}{Reader: r})
		var err error
		for err == nil {
			kind, payload, unread := frames.Read()
			if err = unread; err == nil {
				err = take(kind, payload)
			}
		}
		r.CloseWithError(err)
		taken <- err
	}()
	exit, err := d.run(c, req, nil, w, stderr)
	w.Close()
	if untaken := <-taken; err == nil && !errors.Is(untaken, io.EOF) {
		err = untaken
	}
	return exit, err
}

func (d *daemon) runProcess(c *call, req api.ProcessRequest, send func(api.ProcessEvent) error) error {
	start, err := startCall(agentproto.ProcessRun, req)
	if err != nil {
		return err
	}
	return d.relayProcess(c, start, send)
}

func (d *daemon) followProcess(c *call, _ none, send func(api.ProcessEvent) error) error {
	req, err := processCall(c, agentproto.ProcessCall{Op: agentproto.ProcessFollow})
	if err != nil {
		return err
	}
	return d.relayProcess(c, req, send)
}

func (d *daemon) relayProcess(c *call, req api.ExecRequest, send func(api.ProcessEvent) error) error {
	var first, last api.ProcessEvent
	exit, err := d.readFrames(c, req, nil, func(kind sessionproto.Kind, payload []byte) error {
		switch {
		case first.Process == nil:
			if kind != agentproto.FrameProcess || json.Unmarshal(payload, &first) != nil || first.Process == nil {
				return garbled(c.name)
			}
			return send(api.ProcessEvent{Process: first.Process})
		case kind == sessionproto.Stdout:
			return send(api.ProcessEvent{Output: &api.Output{Stream: "stdout", Data: payload}})
		case kind == sessionproto.Stderr:
			return send(api.ProcessEvent{Output: &api.Output{Stream: "stderr", Data: payload}})
		case kind == agentproto.FrameEnd && json.Unmarshal(payload, &last) != nil:
			return garbled(c.name)
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case first.Process == nil && exit.Code == agentproto.CodeUnknownProgram:
		return olderAgent(c.name)
	case last.Exit == nil:
		return garbled(c.name)
	}
	// Sent any sooner, it would let the client hang up before the audit log has the exit code.
	return send(api.ProcessEvent{Exit: last.Exit, Signal: last.Signal})
}

func (d *daemon) watchFiles(c *call, req api.WatchRequest, send func(api.FileEvent) error) error {
	var reports filecopy.Reports
	watch := fileCall(c, agentproto.FileCall{Op: agentproto.WatchStream, Recursive: req.Recursive, Describe: req.Describe})
	exit, err := d.readFrames(c, watch, &reports, func(_ sessionproto.Kind, payload []byte) error {
		var event api.FileEvent
		if json.Unmarshal(payload, &event) != nil || event.Error != nil {
			return garbled(c.name)
		}
		return send(event)
	})
	if err == nil && exit.Code == agentproto.CodeUnknownProgram {
		return olderAgent(c.name)
	}
	return cmp.Or(err, reports.Outcome(c.ctx, c.name, exit.Code), garbled(c.name))
}
