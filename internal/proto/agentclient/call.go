package agentclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

const maxMessage = 1024

// bounded runs work, which may block for as long as the guest likes, and gives
// up on it when ctx ends. A result that comes too late goes to discard.
func bounded[T any](ctx context.Context, work func() (T, error), discard func(T)) (zero T, _ error) {
	type result struct {
		value T
		err   error
	}
	results := make(chan result)
	if ctx.Err() == nil {
		go func() {
			value, err := work()
			select {
			case results <- result{value, err}:
			case <-ctx.Done():
				if err == nil && discard != nil {
					discard(value)
				}
			}
		}()
	}
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		return zero, fmt.Errorf("wait for the guest agent: %w", ctx.Err())
	}
}

// open sends a request and blocks until the agent accepts or refuses it.
func (c *Client) open(kind string, request any) (ssh.Channel, <-chan *ssh.Request, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, nil, err
	}
	if len(body) > agentproto.MaxRequest {
		return nil, nil, problem.New(problem.Invalid, "the command, environment or files take more than %d MiB", agentproto.MaxRequest>>20).
			Next("pass large data on stdin or in a file")
	}
	var id uint32
	if len(body) > agentproto.MaxPart {
		id = c.lastID.Add(1)
	}
	for ; len(body) > agentproto.MaxPart; body = body[agentproto.MaxPart:] {
		channel, requests, err := c.openEnvelope(agentproto.CallPart, id, body[:agentproto.MaxPart])
		if err != nil {
			return nil, nil, err
		}
		go ssh.DiscardRequests(requests)
		channel.Close()
	}
	return c.openEnvelope(kind, id, body)
}

func (c *Client) openEnvelope(kind string, id uint32, body []byte) (ssh.Channel, <-chan *ssh.Request, error) {
	channel, requests, err := c.ssh.OpenChannel(kind, ssh.Marshal(agentproto.Envelope{ID: id, JSON: body}))
	if err == nil {
		return channel, requests, nil
	}
	var refusal *ssh.OpenChannelError
	if !errors.As(err, &refusal) {
		return nil, nil, unreachable(err)
	}
	if refusal.Reason == ssh.UnknownChannelType {
		return nil, nil, problem.New(problem.Conflict, "the workspace's agent is too old for %s", kind).
			Next("stop the workspace and start it again")
	}
	var reported problem.Error
	if json.Unmarshal([]byte(refusal.Message), &reported) != nil {
		return nil, nil, unreachable(err)
	}
	return nil, nil, fromGuest(&reported)
}

// call makes one request and decodes the answer, unless that is nil.
func (c *Client) call(ctx context.Context, kind string, request, answer any) error {
	return c.exchange(ctx, kind, request, answer, nil)
}

// exchange is call with a function to run beside the wait for the answer.
func (c *Client) exchange(ctx context.Context, kind string, request, answer any, send func(ssh.Channel)) error {
	data, err := bounded(ctx, func() ([]byte, error) {
		channel, requests, err := c.open(kind, request)
		if err != nil {
			return nil, err
		}
		go ssh.DiscardRequests(requests)
		defer channel.Close()
		defer context.AfterFunc(ctx, func() { channel.Close() })()
		if send != nil {
			go send(channel)
		}
		return io.ReadAll(io.LimitReader(channel, agentproto.MaxAnswer))
	}, nil)
	if err != nil {
		return err
	}
	if answer == nil {
		answer = new(json.RawMessage)
	}
	if err := json.Unmarshal(data, answer); err != nil {
		if ctx.Err() != nil {
			return fmt.Errorf("wait for the guest agent: %w", ctx.Err())
		}
		return unreachable(fmt.Errorf("bad answer to %s: %w", kind, err))
	}
	return nil
}

// Unpack extracts a tar archive into dir, which is made if need be. All that
// it makes belongs to the default user.
func (c *Client) Unpack(ctx context.Context, dir string, tar io.Reader) error {
	source := &watchedReader{Reader: tar, failed: make(chan error, 1)}
	var reported *problem.Error
	err := c.exchange(ctx, agentproto.ChannelUnpack, []byte(dir), &reported, func(channel ssh.Channel) {
		// If the agent stops reading, its answer says why.
		_, _ = io.Copy(channel, source)
		_ = channel.CloseWrite()
	})
	select {
	case err := <-source.failed:
		return fmt.Errorf("read the archive: %w", err)
	default:
	}
	if err == nil && reported != nil {
		return fromGuest(reported)
	}
	return err
}

// watchedReader tells a failure of the source from one of the destination.
type watchedReader struct {
	io.Reader
	failed chan error
}

func (r *watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		r.failed <- err
	}
	return n, err
}

func unreachable(cause error) error {
	return problem.New(problem.Unavailable, "no answer from the guest agent: %s", printable(cause.Error(), maxMessage)).
		Next("`sbx logs` shows the guest's console; stopping and starting the workspace brings a new agent")
}

func fromGuest(reported *problem.Error) error {
	code := reported.Code
	switch code {
	case problem.Invalid, problem.NotFound, problem.Exists, problem.Conflict:
	default:
		code = problem.Unavailable
	}
	return problem.New(code, "%s", printable(reported.Message, maxMessage)).Next("%s", printable(reported.Hint, maxMessage))
}

// printable cuts text to limit bytes and disarms its control characters.
func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text[:min(len(text), limit)])
}
