package fileops

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/internal/proto/agentproto"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func oneself() Actor {
	nameless := func(uint32) string { return "" }
	return Actor{As: func(work func() error) error { return work() }, UserName: nameless, GroupName: nameless}
}

func TestAWriteThatFindsNoRoomLeavesTheFileAsItWas(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, []byte("precious"), 0o644))
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	for _, size := range []int{maxInPlace, maxInPlace + 1} {
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: maxInPlace / 2, Max: usual.Max}))
		_, err := oneself().Store(file, strings.NewReader(strings.Repeat("x", size)), nil)
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
		if kept, _ := os.ReadFile(file); err == nil || string(kept) != "precious" {
			t.Errorf("a write of %d bytes gave %v, and left %.20q", size, err, kept)
		}
	}
}

func TestAWatchTellsOfALossThoughChangesKeepComing(t *testing.T) {
	dir := t.TempDir()
	files := []string{filepath.Join(dir, "a"), filepath.Join(dir, "b")}
	for _, file := range files {
		must(t, os.WriteFile(file, nil, 0o644))
	}
	var all Watches
	w, err := all.Start(oneself(), dir, agentproto.FileCall{}, io.Discard)
	must(t, err)
	for i := range maxChanges + 1 {
		must(t, os.Chmod(files[i%2], 0o644))
	}
	for poll, wantLoss := range []bool{false, true, false} {
		must(t, os.Chmod(files[0], 0o644))
		changes, err := all.Poll(w.ID)
		if (err != nil) != wantLoss || (len(changes) == 0) != wantLoss {
			t.Errorf("poll %d gave %d changes and %v", poll, len(changes), err)
		}
	}
	must(t, all.Stop(w.ID))
}
