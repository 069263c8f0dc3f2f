// Package hostgit runs the host's git so that it never prompts, runs no hook,
// and ends with its context, children included.
package hostgit

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
)

const maxStderr = 16 << 10

// A Git is the program with an environment and options. Its methods return changed copies.
type Git struct {
	program string
	env     []string
	options []string
}

// New finds git on the PATH of env, which is this process's environment if it is nil.
func New(env []string) (Git, error) {
	if env == nil {
		env = os.Environ()
	}
	g := Git{env: slices.DeleteFunc(slices.Clone(env), misleads)}
	for _, dir := range filepath.SplitList(cmp.Or(g.Getenv("PATH"), "/usr/bin:/bin")) {
		if path, err := exec.LookPath(filepath.Join(dir, "git")); err == nil && filepath.IsAbs(dir) {
			g.program = path
			return g.quiet().Set("core.hooksPath", os.DevNull).Set("core.fsmonitor", ""), nil
		}
	}
	return g, problem.New(problem.Unavailable, "working with a repository needs git, which is not installed on the host").
		Next("install it (apt-get install git); the workspace's image need not have it")
}

// misleads holds for the variables that point git at a repository, as they do
// when sbx is run from a hook, or that make it print its requests.
func misleads(entry string) bool {
	return strings.HasPrefix(entry, "GIT_") && !hasPrefix(entry,
		"GIT_CONFIG_", "GIT_SSH", "GIT_SSL_", "GIT_PROXY_", "GIT_HTTP_", "GIT_EXEC_PATH=", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_LFS_",
		"GIT_USER", "GIT_PASS", "GIT_TOKEN") // which people's own credential helpers read
}

func hasPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

func (g Git) quiet() Git {
	return g.Setenv("LC_ALL=C", "GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "SSH_ASKPASS=/bin/false", "SSH_ASKPASS_REQUIRE=never",
		"GCM_INTERACTIVE=never", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=file")
}

// Anonymous has none of the user's configuration, helpers, agent or .netrc.
func (g Git) Anonymous() Git {
	g.env = slices.DeleteFunc(slices.Clone(g.env), func(entry string) bool {
		return !hasPrefix(strings.ToUpper(entry), "PATH=", "GIT_EXEC_PATH=", "GIT_SSL_CA", "SSL_CERT_", "HTTP_PROXY=", "HTTPS_PROXY=", "NO_PROXY=")
	})
	return g.quiet().Setenv("HOME="+os.DevNull, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
}

// Hostile bounds what git allocates for one object of a pack that a guest made.
func (g Git) Hostile() Git { return g.Setenv("GIT_ALLOC_LIMIT=1g").Set("core.bigFileThreshold", "64m") }

// Environment is git's, by name.
func (g Git) Environment() map[string]string {
	env := map[string]string{}
	for _, entry := range g.env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// Getenv reads git's environment.
func (g Git) Getenv(name string) string { return g.Environment()[name] }

// Setenv adds NAME=VALUE entries.
func (g Git) Setenv(entries ...string) Git {
	g.env = slices.Concat(g.env, entries)
	return g
}

// Set overrides a setting. It goes on the command line, so it holds no secret.
func (g Git) Set(key, value string) Git { return g.option("-c", key+"="+value) }

// In works in the repository that dir is in.
func (g Git) In(dir string) Git { return g.option("-C", dir) }

// At works in a bare repository.
func (g Git) At(gitDir string) Git { return g.option("--git-dir", gitDir) }

func (g Git) option(words ...string) Git {
	g.options = slices.Concat(g.options, words)
	return g
}

// Command prepares git with arguments.
func (g Git) Command(ctx context.Context, args ...string) *exec.Cmd {
	return g.Other(ctx, g.program, slices.Concat(g.options, args)...)
}

// Other prepares another program as git would be run.
func (g Git) Other(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = "/", g.env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so it has no terminal to prompt on
	// TERM lets git remove its lock files. What ignores it is killed after the delay.
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = time.Second
	return cmd
}

// An Error is a git that failed.
type Error struct {
	// Stderr is the end of what it wrote. Some of that may come from a server.
	Stderr string
	cause  error
}

// Error gives git's own first complaint.
func (e *Error) Error() string {
	for line := range strings.FieldsFuncSeq(e.Stderr, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if kind, text, _ := strings.Cut(line, ": "); kind == "fatal" || kind == "error" || kind == "ssh" {
			return termtext.Line(text[:min(len(text), 300)])
		}
	}
	return "git failed: " + e.cause.Error()
}

func (e *Error) Unwrap() error { return e.cause }

// Says reports whether err is git's and its output has one of the phrases, which are in lower case.
func Says(err error, phrases ...string) bool {
	failed, ok := errors.AsType[*Error](err)
	return ok && slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(failed.Stderr), phrase) })
}

// Finish runs a prepared command.
func Finish(ctx context.Context, cmd *exec.Cmd) error {
	var stderr Tail
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	} else {
		cmd.Stderr = io.MultiWriter(&stderr, cmd.Stderr)
	}
	switch err := cmd.Run(); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay): // ssh's control master may keep the pipes
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case strings.Contains(string(stderr), "No space left on device"):
		return syscall.ENOSPC
	default:
		return &Error{string(stderr), err}
	}
}

// Run runs git. Either stream may be nil.
func (g Git) Run(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	cmd := g.Command(ctx, args...)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	return Finish(ctx, cmd)
}

// Output gives what git prints, without the last line end.
func (g Git) Output(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := g.Run(ctx, nil, &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

// Ask is Output for a question whose failure means that there is no such thing.
func (g Git) Ask(ctx context.Context, args ...string) string {
	out, err := g.Output(ctx, args...)
	if err != nil {
		return ""
	}
	return out
}

// A Tail keeps the end of what is written to it.
type Tail []byte

func (t *Tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-maxStderr):]
	return len(p), nil
}

// Capped collects output, and fails at more than Limit bytes.
type Capped struct {
	Limit int
	text  strings.Builder
}

func (c *Capped) Write(p []byte) (int, error) {
	if c.text.Len()+len(p) > c.Limit {
		return 0, errors.New("the answer is too long")
	}
	return c.text.Write(p)
}

func (c *Capped) String() string { return c.text.String() }
