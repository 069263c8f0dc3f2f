// Package buildguest is the workspace that runs the steps of a Dockerfile. It
// lives in the scratch directory, so it is never listed, and whatever a crash
// leaves of it is swept.
package buildguest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
	"sbx/workspace/internal/supervisorapi"
	"sbx/workspace/internal/warm"
)

// A Guest runs until it is closed.
type Guest struct {
	dir     layout.Workspace
	release func()
}

// Start runs a clone of base. It fills in what config says of the guest itself.
func Start(ctx context.Context, machines *machine.Store, supervisors supervisorapi.Supervisors, cache *warm.Cache, base warm.Base, config supervisorapi.Config) (*Guest, error) {
	scratch, release, err := machines.Stage()
	if err != nil {
		return nil, err
	}
	g := &Guest{layout.Workspace(scratch), release}
	var id [16]byte
	rand.Read(id[:])
	config.Dir, config.Runtime, config.Name, config.MachineID, config.Fresh = g.dir, base.Driver.Runtime, "build", hex.EncodeToString(id[:]), true
	if err = cache.CloneBase(ctx, base, g.dir.Machine()); err == nil {
		if err = supervisors.Launch(ctx, config); err != nil {
			err = warm.KeepLog(ctx, config.Home, g.dir, err)
		}
	}
	if err != nil {
		release()
		return nil, err
	}
	return g, nil
}

// Close ends the guest and deletes its disk.
func (g *Guest) Close() { g.release() }

// Run runs a command to its end. A nil stdin is empty. It is not waited for.
func (g *Guest) Run(ctx context.Context, command api.ExecRequest, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	code, err := g.run(ctx, command, stdin, map[sessionproto.Kind]io.Writer{sessionproto.Stdout: stdout, sessionproto.Stderr: stderr})
	switch {
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case errors.Is(err, supervisorapi.ErrGone):
		return 0, problem.New(problem.Unavailable, "the workspace of the build crashed or was shut down").Next("if it ran out of memory, try a larger --memory")
	}
	return code, err
}

func (g *Guest) run(ctx context.Context, command api.ExecRequest, stdin io.Reader, outputs map[sessionproto.Kind]io.Writer) (int, error) {
	session, err := supervisorapi.Exec(ctx, g.dir, command)
	if err != nil {
		return 0, err
	}
	defer session.Close()
	conn, theirs, err := unixsock.Pair()
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	if err := errors.Join(session.Hand(theirs), theirs.Close()); err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	frames := sessionproto.NewFrames(conn)
	// Nothing is sent but input, so the socket's own back pressure is window enough.
	go func() {
		if stdin != nil {
			_ = frames.Copy(sessionproto.Stdin, stdin, nil) // the command then sees its input cut short
		}
		_ = frames.Write(sessionproto.StdinEOF, nil)
	}()
	for {
		kind, payload, err := frames.Read()
		switch {
		case err != nil:
			return 0, supervisorapi.ErrGone
		case outputs[kind] != nil:
			if _, err := outputs[kind].Write(payload); err != nil {
				return 0, err
			}
		case kind == sessionproto.Exit:
			var exit api.Exit
			err := json.Unmarshal(payload, &exit)
			return exit.Code, err
		case kind == sessionproto.Failed:
			failure := new(problem.Error)
			if err := json.Unmarshal(payload, failure); err != nil {
				return 0, err
			}
			if failure.Code == problem.Unavailable {
				return 0, supervisorapi.ErrGone // its own advice is about a workspace with a name
			}
			return 0, failure
		}
	}
}
