package rig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// commandLimit allows for the first create, which builds the template.
const commandLimit = 10 * time.Minute

// A Result is how a command went.
type Result struct {
	Args           []string
	Stdout, Stderr string
	// Code is -1 for a command that a signal ended.
	Code int
}

func (r Result) String() string {
	return fmt.Sprintf("%q: exit code %d\nstdout: %s\nstderr: %s", r.Args, r.Code, tail(r.Stdout), tail(r.Stderr))
}

// Command prepares sbx with arguments.
func (h *Host) Command(args ...string) *exec.Cmd { return h.Tool(h.Program, args...) }

// Tool prepares another program in the same environment.
func (h *Host) Tool(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = h.Dir, h.Env
	return cmd
}

// Start starts a command, and collects the outputs that are not already taken.
// It may be called from any goroutine, and so may wait.
func (h *Host) Start(cmd *exec.Cmd) (wait func() Result) {
	var stdout, stderr bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	cmd.WaitDelay = timeouts.Scale(10 * time.Second)
	if err := cmd.Start(); err != nil {
		return func() Result { return Result{Args: cmd.Args, Stderr: err.Error(), Code: -1} }
	}
	h.T.Cleanup(func() { _ = cmd.Process.Kill() })
	watchdog := time.AfterFunc(timeouts.Scale(commandLimit), func() { _ = cmd.Process.Kill() })
	return func() Result {
		defer watchdog.Stop()
		if err := cmd.Wait(); errors.Is(err, exec.ErrWaitDelay) {
			h.T.Errorf("%q left a process that holds its streams", cmd.Args)
		}
		if strings.Contains(stderr.String(), "goroutine ") {
			h.T.Errorf("%q printed a stack trace:\n%s", cmd.Args, &stderr)
		}
		return Result{cmd.Args, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	}
}

// Try runs sbx.
func (h *Host) Try(args ...string) Result { return h.Start(h.Command(args...))() }

// Output runs a command that must succeed, and gives its stdout without the last line end.
func (h *Host) Output(cmd *exec.Cmd) string {
	h.T.Helper()
	r := h.Start(cmd)()
	if r.Code != 0 {
		h.T.Fatal(r)
	}
	return strings.TrimSuffix(r.Stdout, "\n")
}

// Sbx is Output for sbx.
func (h *Host) Sbx(args ...string) string {
	h.T.Helper()
	return h.Output(h.Command(args...))
}

// Sh runs a shell script in a workspace.
func (h *Host) Sh(name, script string) string {
	h.T.Helper()
	return h.Sbx("exec", name, "--", "sh", "-ec", script)
}

// Expect checks the output of a shell script in a workspace.
func (h *Host) Expect(name, script, want string) {
	h.T.Helper()
	Equal(h.T, name+": "+script, h.Sh(name, script), want)
}

// Refused checks that sbx fails with a code, a short error that holds cause, and a next step.
func (h *Host) Refused(code int, cause string, args ...string) Result {
	h.T.Helper()
	r := h.Try(args...)
	if r.Code != code || r.Stdout != "" || !strings.Contains(r.Stderr, cause) || !strings.Contains(r.Stderr, "\n  next: ") {
		h.T.Fatalf("want exit code %d, the cause %q and a next step from %s", code, cause, r)
	}
	return r
}

// JSON runs sbx with --json and decodes what it prints.
func JSON[T any](h *Host, args ...string) (v T) {
	h.T.Helper()
	Must(h.T, json.Unmarshal([]byte(h.Sbx(append(args, "--json")...)), &v))
	return v
}

// Info describes a workspace.
func (h *Host) Info(name string) api.Workspace {
	h.T.Helper()
	return JSON[api.Workspace](h, "info", name)
}

// States gives every workspace as NAME=STATE, by name.
func (h *Host) States() string {
	h.T.Helper()
	var states []string
	for _, w := range JSON[[]api.Workspace](h, "ls") {
		states = append(states, w.Name+"="+string(w.State))
	}
	return strings.Join(states, " ")
}

// Client gives the Go client for this host's daemon, which it starts.
func (h *Host) Client() *client.Client {
	h.T.Helper()
	h.Sbx("ls")
	c, err := client.New(client.Options{Home: h.Home, Program: h.Program})
	Must(h.T, err)
	return c
}

// SlowLimit is how long to wait for real work in a guest that may be emulated.
func SlowLimit() time.Duration { return timeouts.Scale(5 * time.Minute) }
