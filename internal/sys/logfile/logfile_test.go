package logfile

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFloodIsBoundedAndKeepsTheNewest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	w := New(path)
	for i := range 5000 {
		fmt.Fprintf(w, "%999d\n", i)
	}
	var kept strings.Builder
	if err := Copy(&kept, path); err != nil || kept.Len() < MaxBytes || kept.Len() > 2*MaxBytes+2000 || !strings.HasSuffix(kept.String(), " 4999\n") {
		t.Errorf("%d bytes were kept, %v", kept.Len(), err)
	}
}

func TestFollowMissesNothingAtARotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	w := New(path)
	ctx, cancel := context.WithCancel(t.Context())
	r, out := io.Pipe()
	go func() { out.CloseWithError(Follow(ctx, out, path)) }()
	lines := bufio.NewReader(r)
	for _, batch := range [][]string{{"first"}, {strings.Repeat("x", MaxBytes), "rotated"}} {
		for _, line := range batch {
			fmt.Fprintln(w, line)
		}
		for _, want := range batch {
			if got, err := lines.ReadString('\n'); got != want+"\n" {
				t.Fatalf("read %.20q, %v; want %.20q", got, err, want)
			}
		}
	}
	cancel()
	if rest, err := io.ReadAll(lines); len(rest) > 0 || err != nil {
		t.Errorf("then %.20q, %v", rest, err)
	}
}
