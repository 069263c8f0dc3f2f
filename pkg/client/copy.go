package client

import (
	"cmp"
	"context"
	"errors"
	"io"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/filecopy"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// CopyOptions adjusts a copy.
type CopyOptions struct {
	// User reads or writes in the workspace instead of the template's user.
	User string
	// UnsafeLinks lets a download make symbolic links that lead out of it.
	UnsafeLinks bool
	// Glob lets a download take a path that does not exist for a pattern, with * ? [...] {a,b} and **.
	// The destination is then a directory, in which each match has its path from the first wildcard on.
	Glob bool
}

// Upload copies a file or a tree into a workspace, placing it as `cp -r` would.
// A relative path there starts in the workspace's directory, and ~ is the home.
func (c *Client) Upload(ctx context.Context, name, hostPath, guestPath string, options CopyOptions) error {
	if _, err := filecopy.CheckSource(hostPath); err != nil {
		return sessionproto.Error(err)
	}
	r, w := io.Pipe()
	req := api.CopyRequest{Upload: true, Path: []byte(guestPath), Base: []byte(filecopy.Base(hostPath)), User: options.User}
	return c.copy(ctx, name, req, Streams{Stdin: r}, r, func(ctx context.Context) error {
		defer w.Close()
		return filecopy.Pack(ctx, w, hostPath)
	})
}

// Download is the reverse of Upload. Whatever the workspace sends, nothing is written outside the destination.
func (c *Client) Download(ctx context.Context, name, guestPath, hostPath string, options CopyOptions) error {
	req := api.CopyRequest{Path: []byte(guestPath), User: options.User}
	to := filecopy.Destination{Path: cmp.Or(hostPath, "."), Base: filecopy.Base(guestPath), AnyLinks: options.UnsafeLinks}
	err := c.receive(ctx, name, req, to)
	if failure, ok := errors.AsType[*api.Error](err); ok && failure.Code == string(problem.NotFound) && options.Glob && filecopy.IsGlob(guestPath) {
		req.Glob, to.Glob = true, guestPath
		return c.receive(ctx, name, req, to)
	}
	return err
}

func (c *Client) receive(ctx context.Context, name string, req api.CopyRequest, to filecopy.Destination) error {
	r, w := io.Pipe()
	return c.copy(ctx, name, req, Streams{Stdout: w}, w, func(ctx context.Context) error {
		defer r.Close()
		return filecopy.Unpack(ctx, r, to)
	})
}

// CopyBetween is Upload of what another workspace has. Nothing is stored on the way.
func (c *Client) CopyBetween(ctx context.Context, from, fromPath, to, toPath string, options CopyOptions) error {
	r, w := io.Pipe()
	upload := api.CopyRequest{Upload: true, Path: []byte(toPath), Base: []byte(filecopy.Base(fromPath)), User: options.User}
	return c.copy(ctx, to, upload, Streams{Stdin: r}, r, func(ctx context.Context) error {
		defer w.Close()
		return c.copy(ctx, from, api.CopyRequest{Path: []byte(fromPath), User: options.User}, Streams{Stdout: w}, w, func(context.Context) error { return nil })
	})
}

// copy runs the two ends of a copy. pipe is the guest's end of what joins them.
func (c *Client) copy(ctx context.Context, name string, req api.CopyRequest, streams Streams, pipe io.Closer, local func(context.Context) error) error {
	ctx = progress.With(ctx, func(e progress.Event) { c.report(api.Progress(e)) })
	process, err := c.openProcess(ctx, name, "/copy", req)
	if err != nil {
		return err
	}
	finished := make(chan error, 1)
	go func() { finished <- local(ctx) }()
	var reports filecopy.Reports
	streams.Stderr = &reports
	exit, err := process.Wait(streams)
	pipe.Close()
	localErr, remoteErr := <-finished, reports.Outcome(ctx, name, exit.Code)

	// When one end fails, the other finds the archive cut short, which is not the cause.
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil && !errors.Is(err, io.ErrClosedPipe):
		return err
	case errors.Is(localErr, io.ErrClosedPipe), errors.Is(localErr, io.EOF), errors.Is(localErr, io.ErrUnexpectedEOF):
		err = cmp.Or(remoteErr, localErr)
	default:
		err = cmp.Or(localErr, remoteErr, err)
	}
	if err != nil {
		return sessionproto.Error(err)
	}
	return nil
}
