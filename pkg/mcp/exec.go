package mcp

import (
	"cmp"
	"context"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// These are in seconds.
const (
	usualTimeout = 120
	maxTimeout   = 3600
)

func (s *server) addExec(protocol *sdk.Server) {
	add(s, protocol, "exec", destroys, "Run a shell command in a workspace, with the user's login environment, and wait for it. "+
		"A command that fails is a result with its exit code. For a server, a watcher or a long build, use start_job.", s.exec)
	add(s, protocol, "preview_url", reads, "Give an address at which the user's browser reaches a web server in a workspace.", s.previewURL)
}

type deadline struct {
	TimeoutSeconds int `json:"timeout_seconds,omitempty" jsonschema:"120 by default, and 3600 at most"`
}

func (d deadline) limit() (time.Duration, error) {
	if d.TimeoutSeconds < 0 || d.TimeoutSeconds > maxTimeout {
		return 0, problem.New(problem.Invalid, "timeout_seconds is out of range").Next("give up to %d, or call start_job, which has no limit", maxTimeout)
	}
	return time.Duration(cmp.Or(d.TimeoutSeconds, usualTimeout)) * time.Second, nil
}

// printed is what a command or a piece of code wrote.
type printed struct {
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	TimedOut   bool   `json:"timed_out"`
	Truncated  bool   `json:"truncated" jsonschema:"the middle of a long output was cut, where the text says so"`
	StdoutFile string `json:"stdout_file,omitempty" jsonschema:"the file in the workspace that has what was cut"`
	StderrFile string `json:"stderr_file,omitempty"`

	stdout, stderr excerpt
}

func (s *server) keepBoth(ctx context.Context, workspace string, stdout, stderr *output, timedOut bool) printed {
	o, e := s.keep(ctx, workspace, stdout), s.keep(ctx, workspace, stderr)
	return printed{o.text, e.text, timedOut, o.cut() || e.cut(), o.file, e.file, o, e}
}

func (p *page) printed(streams printed) {
	if p.excerpt(streams.stdout); streams.Stderr != "" {
		p.note("stderr")
		p.excerpt(streams.stderr)
	}
}

type outcome struct {
	ExitCode int `json:"exit_code"`
	printed

	warning string
}

func (o outcome) text() string {
	var out page
	if out.printed(o.printed); o.warning != "" {
		out.note("%s", o.warning)
	}
	if o.TimedOut {
		out.note("it was ended at the time-out: raise timeout_seconds, or call start_job")
	}
	out.note("exit code %d", o.ExitCode)
	return out.String()
}

// resolve lets a relative path start in a repository that the agent had cloned.
func resolve(w api.Workspace, name string) string {
	if dir := w.Labels[workdirLabel]; dir != "" && !strings.HasPrefix(name, "/") && !strings.HasPrefix(name, "~") {
		return dir + "/" + name
	}
	return name
}

func (s *server) exec(ctx context.Context, in struct {
	shellCommand
	Stdin string `json:"stdin,omitempty"`
	deadline
}) (outcome, error) {
	w, err := s.usable(ctx, in.Workspace)
	limit, badLimit := in.limit()
	if err := cmp.Or(err, badLimit); err != nil {
		return outcome{}, err
	}
	req, warning, err := s.prepare(ctx, w, in.shellCommand)
	if err != nil {
		return outcome{}, err
	}
	req.TimeoutMS = limit.Milliseconds()
	stdout, stderr := newOutput(ctx), newOutput(ctx)
	exit, err := s.client.Run(ctx, w.Name, req, client.Streams{Stdin: strings.NewReader(in.Stdin), Stdout: stdout, Stderr: stderr})
	if err != nil {
		return outcome{}, err
	}
	return outcome{exit.Code, s.keepBoth(ctx, w.Name, stdout, stderr, exit.TimedOut), warning}, nil
}

type address struct {
	URL string `json:"url"`
}

func (a address) text() string { return a.URL }

func (s *server) previewURL(ctx context.Context, in struct {
	target
	Port int `json:"port"`
}) (address, error) {
	if _, err := s.usable(ctx, in.Workspace); err != nil {
		return address{}, err
	}
	preview, err := s.client.Preview(ctx, in.Workspace, in.Port)
	return address{preview.URL}, err
}
