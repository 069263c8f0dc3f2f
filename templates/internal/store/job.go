package store

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// A Job is a build in progress.
type Job struct {
	work    string
	logPath string
	lock    *os.File
}

// Path says where to write one of the build's files.
func (j *Job) Path(name string) string { return filepath.Join(j.work, "out", name) }

// Temp says where to write a file that only the build itself needs.
func (j *Job) Temp(name string) string { return filepath.Join(j.work, "temp-"+name) }

// LogPath locates the output of the job's programs. It outlives a failure.
func (j *Job) LogPath() string { return j.logPath }

// watchdog leads the process group of a command, and ends the whole group when
// its input closes, which the kernel does however sbx dies. A parent-death
// signal would reach one process only. The interrupt comes first so that
// fakeroot stops its daemon, which has left the group.
const watchdog = `trap '' INT; read -r _; kill -INT 0; sleep 5; kill -KILL 0`

// Run runs cmd, and leaves none of its descendants behind when it ends, ctx is
// canceled or this process is killed. Its standard error, and its output unless
// cmd.Stdout is set, go to the log and line by line to onLine.
func (j *Job) Run(ctx context.Context, cmd *exec.Cmd, onLine func(string)) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	log, err := os.OpenFile(j.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	fmt.Fprintf(log, "+ %s\n", cmd)

	guard := exec.Command("/bin/sh", "-c", watchdog)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// The watchdog shares the lock, so the next build cannot start among this one's processes.
	guard.ExtraFiles = []*os.File{j.lock}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return err
	}
	if err := guard.Start(); err != nil {
		return err
	}
	defer func() {
		_ = syscall.Kill(-guard.Process.Pid, syscall.SIGKILL)
		_ = guard.Wait()
	}()
	defer context.AfterFunc(ctx, func() { lifeline.Close() })()

	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, guard.Process.Pid
	cmd.Stderr = io.MultiWriter(&lineWriter{emit: onLine}, log)
	if cmd.Stdout == nil {
		cmd.Stdout = cmd.Stderr
	}
	cmd.WaitDelay = 10 * time.Second
	return cmd.Run()
}

// maxLine is the length at which a line is passed on although it has not ended.
const maxLine = 64 << 10

type lineWriter struct {
	emit    func(string)
	pending []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for part := range bytes.Lines(p) {
		w.pending = append(w.pending, part...)
		if part[len(part)-1] == '\n' || len(w.pending) >= maxLine {
			w.emit(string(bytes.TrimRight(w.pending, "\r\n")))
			w.pending = w.pending[:0]
		}
	}
	return len(p), nil
}
