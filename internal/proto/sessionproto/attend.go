package sessionproto

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// ErrLost means that a session ended without saying how its command did.
var ErrLost = errors.New("the session was lost")

// RenamedHint, followed by the new name, is the next step for a session that a rename has ended.
const RenamedHint = "it is being renamed; connect to "

// Attend is the client's side of a command's session. It returns when the
// command has ended and all its output is written. A nil stdin is empty, and a
// nil writer discards. stdin is read by a goroutine that is not waited for.
func (f *Frames) Attend(stdin io.Reader, stdout, stderr io.Writer) (exit api.Exit, _ error) {
	window, done := make(chan struct{}, Window), make(chan struct{})
	defer close(done)
	go f.sendInput(stdin, window, done)
	outputs := map[Kind]io.Writer{Stdout: stdout, Stderr: stderr}
	for {
		kind, payload, err := f.Read()
		switch {
		case err != nil:
			return exit, ErrLost
		case outputs[kind] != nil:
			if _, err := outputs[kind].Write(payload); err != nil {
				return exit, err
			}
		case kind == Taken && len(window) > 0:
			<-window
		case kind == Exit:
			err := json.Unmarshal(payload, &exit)
			return exit, err
		case kind == Failed:
			failure := new(api.Error)
			if err := json.Unmarshal(payload, failure); err != nil {
				return exit, err
			}
			return exit, failure
		}
	}
}

// sendInput ignores errors: input that cannot be read has ended, and a broken connection is seen by Attend.
func (f *Frames) sendInput(stdin io.Reader, window chan<- struct{}, done <-chan struct{}) {
	if stdin != nil {
		_ = f.Copy(Stdin, stdin, func() error {
			select {
			case window <- struct{}{}:
				return nil
			case <-done:
				return io.ErrClosedPipe
			}
		})
	}
	_ = f.Write(StdinEOF, nil)
}

// Explain words the end of a session with a workspace, for whoever asked with ctx.
func Explain(ctx context.Context, workspace string, err error) error {
	switch {
	case !errors.Is(err, ErrLost):
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return Error(problem.New(problem.Unavailable, "the connection to %s was lost", workspace).Next("`sbx info %s` shows whether it still runs", workspace))
}
