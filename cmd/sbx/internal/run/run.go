// Package run runs a command in throwaway workspaces, through the API.
package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	// MaxCount is the most runs of one job.
	MaxCount = 10000

	// failedCode is a run's code when sbx, and not the command, failed.
	failedCode = 125
	// interruptGrace is how long an interrupted command has for its last words.
	interruptGrace = 3 * time.Second
)

// An Artifact is a path or a pattern to copy out of the workspace.
type Artifact struct{ Guest, Host string }

// A Job is one command, to be run once or many times.
type Job struct {
	// Name is the workspace's, or the stem of several. Empty means a random one.
	Name      string
	Workspace api.CreateRequest
	Command   api.ExecRequest
	Artifacts []Artifact
	// Count is 0 for a single run, which gets the input and whose output is not labelled.
	Count, Parallel int
	KeepOnFailure   bool

	Streams client.Streams
	// Attach, if set, runs the command instead, on the user's terminal.
	Attach func(ctx context.Context, name string, req api.ExecRequest) (api.Exit, error)
	// Started and Finished are called for each run, from any goroutine.
	Started  func()
	Finished func(Result)
}

// A Result is how one run went.
type Result struct {
	Index     int    `json:"index"`
	Workspace string `json:"workspace"`
	api.Exit
	DurationMS int64 `json:"duration_ms"`
	// Kept says that the workspace is still there, paused.
	Kept  bool       `json:"kept"`
	Error *api.Error `json:"error,omitempty"`
}

// Run gives the results by index. Its own error is an interruption, or a
// failure that every run would have had.
func (j Job) Run(ctx context.Context, c *client.Client) ([]Result, error) {
	// The lease outlasts an interruption, so that this process can wait for the removals itself.
	held, release := context.WithCancel(context.WithoutCancel(ctx))
	defer release()
	var err error
	if j.Workspace.Lease, err = c.Lease(held); err != nil {
		return nil, err
	}
	if j.Name == "" {
		ctx = sessionproto.WithHint(ctx, sessionproto.AnyNameHeader, "1")
	}
	j.Name = cmp.Or(j.Name, "run-"+strings.ToLower(rand.Text()[:8]))
	if err := names.CheckWorkspace(j.Name); err != nil {
		return nil, err
	}

	results := make([]Result, max(j.Count, 1))
	var running sync.WaitGroup
	slots := make(chan struct{}, j.Parallel)
	var output sync.Mutex
	// The others wait for the first workspace: a mistake is then told once, and its set-up is captured once.
	first := make(chan error, 1)
	for i := range results {
		r := &run{Job: j, client: c, result: &results[i], output: &output, created: func(error) {}}
		if i == 0 {
			r.created = func(err error) { first <- err }
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			r.do(ctx, i+1)
		})
		if i == 0 {
			err = <-first
		}
		if err != nil || ctx.Err() != nil {
			break
		}
	}
	running.Wait()
	return results, cmp.Or(context.Cause(ctx), err)
}

type run struct {
	Job
	client  *client.Client
	result  *Result
	output  *sync.Mutex
	created func(error)
}

func (r *run) do(ctx context.Context, index int) {
	began, req := time.Now(), r.Workspace
	if req.Name = r.Name; r.Count > 0 {
		req.Name = names.WithSuffix(r.Name, "-"+strconv.Itoa(index))
	}
	*r.result = Result{Index: index, Workspace: req.Name}
	made, err := r.client.Create(ctx, req)
	r.result.Workspace = cmp.Or(made.Name, req.Name)
	r.created(err)
	if err != nil && index == 1 {
		return // Run reports it
	}
	if err == nil {
		err = r.work(ctx)
		err = cmp.Or(err, r.dispose(ctx, err != nil || r.result.Code != 0))
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		remote, ok := errors.AsType[*api.Error](err)
		if r.result.Error = sessionproto.Error(err); ok {
			r.result.Error.Code, r.result.Error.Hint = remote.Code, remote.Hint
		}
		r.result.Code = cmp.Or(r.result.Code, failedCode)
	}
	r.result.DurationMS = time.Since(began).Milliseconds()
	r.output.Lock()
	defer r.output.Unlock()
	r.Finished(*r.result)
}

func (r *run) work(ctx context.Context) (err error) {
	command := r.Command
	command.Env = map[string]string{"SBX_RUN_INDEX": strconv.Itoa(r.result.Index), "SBX_RUN_COUNT": strconv.Itoa(max(r.Count, 1))}
	maps.Copy(command.Env, r.Command.Env)
	r.Started()
	execute := r.execute
	if r.Attach != nil {
		execute = r.Attach
	}
	if r.result.Exit, err = execute(ctx, r.result.Workspace, command); err != nil {
		return err
	}
	// One that is missing does not keep the others from being copied.
	for _, artifact := range r.Artifacts {
		if copyErr := r.fetch(ctx, artifact); copyErr != nil {
			err = cmp.Or(err, fmt.Errorf("--out %s: %w", artifact.Guest, copyErr))
		}
	}
	return err
}

func (r *run) execute(ctx context.Context, name string, command api.ExecRequest) (api.Exit, error) {
	streams := r.Streams
	if r.Count > 0 {
		label := fmt.Sprintf("[%*d] ", len(strconv.Itoa(r.Count)), r.result.Index)
		stdout, stderr := &labeller{to: streams.Stdout, mu: r.output, label: label}, &labeller{to: streams.Stderr, mu: r.output, label: label}
		defer stdout.finish()
		defer stderr.finish()
		streams = client.Streams{Stdout: stdout, Stderr: stderr}
	}
	session, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(interruptGrace, hangUp) })()
	process, err := r.client.Exec(session, name, command)
	if err != nil {
		return api.Exit{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = process.Signal("TERM") })() // it is hung up in any case
	return process.Wait(streams)
}

func (r *run) fetch(ctx context.Context, artifact Artifact) error {
	host, dir := artifact.Host, filepath.Dir(artifact.Host)
	if r.Count > 0 {
		host = filepath.Join(host, strconv.Itoa(r.result.Index))
		dir = host
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return problem.New(problem.Unavailable, "%w", err).Next("choose a place on the host that you may write to")
	}
	return r.client.Download(ctx, r.result.Workspace, artifact.Guest, host, client.CopyOptions{Glob: true})
}

// dispose keeps or removes the workspace. If that fails, the end of the lease removes it.
func (r *run) dispose(ctx context.Context, failed bool) error {
	keep, name := failed && r.KeepOnFailure && ctx.Err() == nil, r.result.Workspace
	ctx, cancel := timeouts.Within(context.WithoutCancel(ctx), 10*time.Minute)
	defer cancel()
	if !keep {
		return r.client.Remove(ctx, name, api.RemoveRequest{Force: true})
	}
	_, err := r.client.Keep(ctx, name)
	if r.result.Kept = err == nil; err == nil {
		_, err = r.client.Pause(ctx, name)
	}
	return err
}
