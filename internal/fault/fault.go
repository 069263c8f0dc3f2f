// Package fault lets a test aim a failure or a kill at one step of an
// operation in the real binary. It does nothing unless $SBX_FAULTS is set.
package fault

import (
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// At marks a step. A test arms it, once, by writing an action to the file
// $SBX_FAULTS/STEP: "fail" returns an error, "kill" ends this process with
// SIGKILL, and "wait" blocks for as long as the file exists, having made
// STEP.reached beside it.
func At(step string) error {
	dir := os.Getenv("SBX_FAULTS")
	if dir == "" {
		return nil
	}
	path := filepath.Join(dir, step)
	action, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
	if string(action) == "wait" {
		return wait(path)
	}
	// Of several callers, the one that removes the file takes the fault.
	if os.Remove(path) != nil {
		return nil
	}
	if string(action) == "kill" {
		if self, err := os.FindProcess(os.Getpid()); err == nil && self.Kill() == nil {
			time.Sleep(time.Hour)
		}
	}
	return fmt.Errorf("injected fault at %s", step)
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
