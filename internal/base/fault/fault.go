// Package fault lets a test aim a failure or a kill at one step of an
// operation. It does nothing unless $SBX_FAULTS is set, or a test intercepts it.
package fault

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
)

var interceptor atomic.Pointer[func(step string) error]

// Intercept has decide give the result of each step in this process, until undo is called.
func Intercept(decide func(step string) error) (undo func()) {
	interceptor.Store(&decide)
	return func() { interceptor.Store(nil) }
}

// At marks a step. A test arms it, once, by writing an action to the file
// $SBX_FAULTS/STEP: "fail" returns an error, "kill" ends this process with
// SIGKILL, and "wait" blocks for as long as the file exists, having made
// STEP.reached beside it. Each dot before the action lets the step pass once.
func At(step string) error {
	if decide := interceptor.Load(); decide != nil {
		return (*decide)(step)
	}
	dir := os.Getenv("SBX_FAULTS")
	if dir == "" {
		return nil
	}
	path := filepath.Join(dir, step)
	action := due(path)
	if action == "" {
		return nil
	}
	if action == "wait" {
		return wait(path)
	}
	// Of several callers, the one that removes the file takes the fault.
	if os.Remove(path) != nil {
		return nil
	}
	if action == "kill" {
		if self, err := os.FindProcess(os.Getpid()); err == nil && self.Kill() == nil {
			time.Sleep(time.Hour)
		}
	}
	return fmt.Errorf("injected fault at %s", step)
}

// due gives the action, or takes a dot off it.
func due(path string) string {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	_ = syscall.Flock(int(f.Fd()), syscall.LOCK_EX) // several processes count
	action, _ := io.ReadAll(f)
	rest, early := bytes.CutPrefix(action, []byte("."))
	if !early {
		return string(action)
	}
	if _, err := f.WriteAt(rest, 0); err == nil {
		_ = f.Truncate(int64(len(rest)))
	}
	return ""
}

func wait(path string) error {
	if err := os.WriteFile(path+".reached", nil, 0o600); err != nil {
		return err
	}
	for {
		if _, err := os.Stat(path); err != nil {
			return nil
		}
		time.Sleep(5 * time.Millisecond)
	}
}
