package envd

import (
	"bytes"
	"context"
	"errors"
	"io"

	"connectrpc.com/connect/v2"
)

// A processInput has one of its fields. Either goes to whatever the command reads.
type processInput struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

func (in processInput) reader() io.Reader { return bytes.NewReader(append(in.Stdin, in.PTY...)) }

func (s *Server) sendInput(ctx context.Context, box Sandbox, req processRequest) (empty, error) {
	id, err := s.running(ctx, box, req.Process)
	if err == nil {
		err = s.client.SendInput(ctx, box.Workspace, id, req.Input.reader())
	}
	return empty{}, err
}

func (s *Server) closeInput(ctx context.Context, box Sandbox, req processRequest) (empty, error) {
	id, err := s.running(ctx, box, req.Process)
	if err == nil {
		err = s.client.CloseInput(ctx, box.Workspace, id)
	}
	return empty{}, err
}

// streamInput makes a call for each message, so that a stream that is silent holds nothing in the workspace.
func (s *Server) streamInput(ctx context.Context, box Sandbox, stream connect.ServerStream) error {
	for id := 0; ; {
		var message struct {
			Start *processRequest `json:"start"`
			Data  *processRequest `json:"data"`
		}
		err := stream.Receive(&message)
		switch {
		case errors.Is(err, io.EOF):
			return stream.Send(empty{})
		case err != nil:
		case message.Start != nil:
			id, err = s.running(ctx, box, message.Start.Process)
		case message.Data != nil && id == 0:
			err = invalid("the stream must begin by naming its command")
		case message.Data != nil:
			err = s.client.SendInput(ctx, box.Workspace, id, message.Data.Input.reader())
		}
		if err != nil {
			return err
		}
	}
}
