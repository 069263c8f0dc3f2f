package kernelprobe

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// The files through which a test and the probe "blocked" talk, in the probe's directory.
const (
	// FileReady appears once every call has been made.
	FileReady = "ready"
	// FileExpired appears once every call with a short timeout has returned.
	FileExpired = "expired"
	// FileRelease is for the test to make. The probe then gives each call what it waits for.
	FileRelease = "release"
	// FileResult has a line for each call that went wrong, and then [Finished].
	FileResult = "result"

	Finished = "all calls have returned"
)

// A waiter makes one call, which must last until it is released.
type waiter struct {
	entered  func()
	released chan struct{}
}

// until makes a call, and runs release beside it when the test asks for that.
func (w waiter) until(release func(), wait func() (int, error)) (int, error) {
	done := make(chan struct{})
	go func() {
		<-w.released
		release()
		close(done)
	}()
	w.entered()
	n, err := wait()
	select {
	case <-w.released:
		if err == nil {
			<-done
		}
		return n, err
	default:
		return n, fmt.Errorf("it did not wait (%v)", err) //nolint:errorlint // there may be none
	}
}

// repeat makes a call again and again, so that a capture finds it half done.
func (w waiter) repeat(once func() error) error {
	for w.entered(); ; {
		select {
		case <-w.released:
			return nil
		default:
			if err := once(); err != nil {
				return err
			}
		}
	}
}

// gives checks the result of a call.
func gives(want int) func(int, error) error {
	return func(got int, err error) error {
		if got != want || err != nil {
			return fmt.Errorf("got %d and the error %v, want %d", got, err, want) //nolint:errorlint // there may be none
		}
		return nil
	}
}

// blockCalls holds a thread in each kind of call while the test captures the guest.
func blockCalls(dir string) {
	var mu sync.Mutex
	var failures []string
	var entered, expired, returned sync.WaitGroup
	released := make(chan struct{})
	start := func(group *sync.WaitGroup, calls map[string]func(waiter) error) {
		for _, name := range slices.Sorted(maps.Keys(calls)) {
			entered.Add(1)
			group.Go(func() {
				runtime.LockOSThread()
				if err := calls[name](waiter{sync.OnceFunc(entered.Done), released}); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures = append(failures, fmt.Sprintln(name+":", err))
				}
			})
		}
	}
	start(&returned, transfers())
	start(&returned, waits())
	start(&returned, busyCalls())
	entered.Wait()
	start(&expired, timeouts())
	entered.Wait()
	publish := func(name, text string) {
		check(os.WriteFile(filepath.Join(dir, "new"), []byte(text), 0o644))
		check(os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, name)))
	}
	publish(FileReady, "")
	expired.Wait()
	publish(FileExpired, "")
	for {
		if _, err := os.Stat(filepath.Join(dir, FileRelease)); err == nil {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	close(released)
	returned.Wait()
	slices.Sort(failures)
	publish(FileResult, strings.Join(failures, "")+Finished)
}
