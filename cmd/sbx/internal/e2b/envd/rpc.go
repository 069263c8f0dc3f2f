package envd

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
)

const (
	// maxMessage bounds one request of a call. It has room for 24 MiB of input, in base64.
	maxMessage = 32<<20 + 1<<10

	// A silent stream carries a keepalive this often, unless its header asks for another interval.
	keepaliveInterval = 90 * time.Second
	keepaliveHeader   = "Keepalive-Ping-Interval"
)

type empty = struct{}

func mount(mux *http.ServeMux, methods []connect.Method) {
	server := connect.NewServer()
	server.Register(methods...)
	// Compressing a reply costs more than it saves, at the rate of a command's output.
	connecthttp.Mount(mux, server, connecthttp.WithCodecs(jsonCodec{}), connecthttp.WithReadMaxBytes(maxMessage), connecthttp.WithCompressMinBytes(maxMessage))
}

// jsonCodec reads and writes plain structs, whose tags spell protobuf's JSON form. The SDKs use no other.
type jsonCodec struct{}

func (jsonCodec) Name() string { return connect.CodecNameJSON }

func (jsonCodec) MarshalWrite(_ context.Context, to io.Writer, message any) error {
	return json.NewEncoder(to).Encode(message)
}

func (jsonCodec) UnmarshalRead(_ context.Context, from io.Reader, message any) error {
	text, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, message)
}

func method(procedure string, kind connect.StreamType, serve func(context.Context, Sandbox, connect.ServerStream) error) connect.Method {
	return connect.Method{Spec: connect.Spec{Procedure: procedure, StreamType: kind}, Handler: func(ctx context.Context, _ connect.Spec, stream connect.ServerStream) error {
		if err := serve(ctx, sandboxOf(ctx), stream); err != nil {
			return translate(err)
		}
		return nil
	}}
}

func unary[Request, Reply any](procedure string, do func(context.Context, Sandbox, Request) (Reply, error)) connect.Method {
	return method(procedure, connect.StreamTypeUnary, func(ctx context.Context, box Sandbox, stream connect.ServerStream) error {
		var req Request
		if err := stream.Receive(&req); err != nil {
			return err
		}
		reply, err := do(ctx, box, req)
		if err != nil {
			return err
		}
		return stream.Send(reply)
	})
}

// streaming serves a call with many replies, and sends keepalive between them once there has been one.
func streaming[Request, Reply any](s *Server, procedure string, keepalive Reply, do func(context.Context, Sandbox, Request, func(Reply) error) error) connect.Method {
	return method(procedure, connect.StreamTypeServer, func(ctx context.Context, box Sandbox, stream connect.ServerStream) error {
		var req Request
		if err := stream.Receive(&req); err != nil {
			return err
		}
		out := &sender{stream: stream, keepalive: keepalive, interval: keepaliveInterval}
		if info, ok := connect.CallInfoForServerContext(ctx); ok {
			if seconds, err := strconv.ParseUint(info.RequestHeader().Get(keepaliveHeader), 10, 16); err == nil && seconds > 0 {
				out.interval = time.Duration(seconds) * time.Second
			}
		}
		err := do(ctx, box, req, func(reply Reply) error { return out.send(reply) })
		if began := out.end(); began && err != nil && s.isGone(ctx, box) {
			// The SDKs, and their callers, tell this from a lost connection by its words.
			return connect.Errorf(connect.CodeUnavailable, "the sandbox %s was not found: the sandbox was killed or reached its end of life", box.ID)
		}
		return err
	})
}

type sender struct {
	stream    connect.ServerStream
	keepalive any
	interval  time.Duration

	mu    sync.Mutex
	timer *time.Timer // nil before the first reply
	ended bool
}

func (s *sender) send(reply any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return nil
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(s.interval, func() { _ = s.send(s.keepalive) }) // a failure cancels the call's context
	}
	defer s.timer.Reset(s.interval)
	return s.stream.Send(reply)
}

func (s *sender) end() (began bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.timer != nil {
		s.timer.Stop()
	}
	return s.timer != nil
}
