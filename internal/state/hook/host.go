package hook

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"syscall"
	"time"
)

// OnHost gives a runner for the host itself, with env as the whole environment.
// Canceling its context kills the program's process group.
func OnHost(dir string, env []string) Runner {
	return func(ctx context.Context, argv []string, output io.Writer) (int, error) {
		// The shell looks the program up in env's PATH, where this process would use its own.
		cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", `exec "$@"`, "sh"}, argv...)...)
		cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, append(env[:len(env):len(env)], "PWD="+dir), output, output
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		// What it leaves in the background may hold the output open.
		cmd.WaitDelay = 200 * time.Millisecond
		err := cmd.Run()
		exit, exited := errors.AsType[*exec.ExitError](err)
		switch {
		case ctx.Err() != nil:
			return 0, context.Cause(ctx)
		case errors.Is(err, exec.ErrWaitDelay):
			return 0, nil
		case !exited:
			return 0, err
		}
		if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
			return 128 + int(status.Signal()), nil
		}
		return exit.ExitCode(), nil
	}
}
