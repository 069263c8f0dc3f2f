package remote

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"sbx/gitsync/internal/address"
)

const (
	maxStderr = 8 << 10
	// lastWords is how long a program that is being ended has to say why it failed.
	lastWords = 2 * time.Second
)

// sshCommand uses the host's ssh, the only thing that knows all of the user's
// keys, aliases and jump hosts.
func sshCommand(ctx context.Context, a address.Address) *exec.Cmd {
	args := []string{"-o", "BatchMode=yes"}
	if a.Port != "" {
		args = append(args, "-p", a.Port)
	}
	destination := a.Host
	if a.User != "" {
		destination = a.User + "@" + a.Host
	}
	quoted := "'" + strings.NewReplacer("'", `'\''`, "!", `'\!'`).Replace(a.Path) + "'"
	args = append(args, destination, "git-upload-pack "+quoted)
	if custom := os.Getenv("GIT_SSH_COMMAND"); custom != "" {
		return command(ctx, "/bin/sh", append([]string{"-c", custom + ` "$@"`, "ssh"}, args...)...)
	}
	return command(ctx, "ssh", args...)
}

// uploadPackCommand sends only what the refs lead to, where a copy of the
// object files would also carry stashes and amended commits.
func uploadPackCommand(ctx context.Context, gitDir string) *exec.Cmd {
	return git(ctx, "/", "-c", "uploadpack.allowAnySHA1InWant=true", "upload-pack", gitDir)
}

// git runs the host's git so that it does not write or fetch, and does not
// mistake the repository because sbx was started from a hook.
func git(ctx context.Context, dir string, args ...string) *exec.Cmd {
	cmd := command(ctx, "git", append([]string{"-C", dir, "--no-optional-locks", "-c", "core.fsmonitor="}, args...)...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "GIT_") && !strings.HasPrefix(name, "GIT_CONFIG_") && name != "GIT_EXEC_PATH"
	})
	cmd.Env = append(cmd.Env, "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none", "LC_ALL=C")
	return cmd
}

// command has no terminal to prompt on, and its children end with it.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "GIT_PROTOCOL=version=0") // go-git speaks no later one
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 100 * time.Millisecond // ssh's control master may keep the pipes
	return cmd
}

func (r *Remote) startCommand(cmd *exec.Cmd) error {
	var stderr tail
	cmd.Stderr = &stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	context.AfterFunc(r.ctx, func() { out.Close() })
	r.session = &stream{in: bufio.NewReader(watched{out, r}), out: in, end: sync.OnceValue(func() string {
		in.Close()
		defer time.AfterFunc(lastWords, func() { r.cancel(nil) }).Stop()
		_ = cmd.Wait() // what it wrote says more than its status
		return string(stderr)
	})}
	return nil
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-maxStderr):]
	return len(p), nil
}
