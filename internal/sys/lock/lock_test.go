package lock

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/synctest"
)

func taken(t *testing.T) (path string, held *os.File) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "lock")
	held, err := Try(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { held.Close() })
	return path, held
}

func wantHeld(t *testing.T, path string, want bool) {
	t.Helper()
	if held, err := Held(path); held != want || err != nil {
		t.Fatalf("Held gave %v, %v; want %v", held, err, want)
	}
}

func TestALockExcludesItsOwnProcessUntilItIsClosed(t *testing.T) {
	path, held := taken(t)
	if _, err := Try(path); !errors.Is(err, ErrHeld) {
		t.Fatalf("a second Try gave %v", err)
	}
	// A POSIX record lock would be lost when Try or Held closed its own descriptor.
	wantHeld(t, path, true)
	wantHeld(t, path, true)
	held.Close()
	wantHeld(t, path, false)
}

func TestAMissingPath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	wantHeld(t, path, false)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Held made the file: %v", err)
	}
	if _, err := Wait(t.Context(), filepath.Join(path, "lock")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Wait in a missing directory gave %v", err)
	}
}

func TestAChildKeepsTheLockUntilItIsKilled(t *testing.T) {
	path, held := taken(t)
	child := exec.CommandContext(t.Context(), "sleep", "600")
	child.ExtraFiles = []*os.File{held}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	held.Close()
	wantHeld(t, path, true)
	if err := child.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = child.Wait() // it says "killed"
	wantHeld(t, path, false)
}

func TestWaitEndsWithTheLockOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, held := taken(t)
		ctx, cancel := context.WithCancelCause(t.Context())
		cause := errors.New("given up")
		cancel(cause)
		if _, err := Wait(ctx, path); !errors.Is(err, cause) {
			t.Fatalf("a canceled Wait gave %v", err)
		}
		got := make(chan error, 1)
		go func() {
			next, err := Wait(t.Context(), path)
			got <- errors.Join(err, next.Close())
		}()
		if synctest.Wait(); len(got) > 0 {
			t.Fatalf("Wait did not wait: %v", <-got)
		}
		held.Close()
		if err := <-got; err != nil {
			t.Fatal(err)
		}
	})
}

func TestLinked(t *testing.T) {
	path, held := taken(t)
	if err := os.Rename(path, path+".moved"); err != nil || !Linked(held) {
		t.Fatalf("a lock that was moved has no name: %v", err)
	}
	if err := os.Remove(path + ".moved"); err != nil || Linked(held) {
		t.Fatalf("a lock that was deleted has a name: %v", err)
	}
}
