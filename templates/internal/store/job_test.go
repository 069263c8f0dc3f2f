package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// stubborn is the recipe of writing("one"), but it stops half way, with a
// grandchild that ignores interrupts. It passes on that process's ID.
func stubborn(underWay func(pid, scratch string)) Recipe {
	r := writing("one", new(int))
	r.Build = func(ctx context.Context, job *Job) error {
		scratch, err := job.Scratch()
		if err != nil {
			return err
		}
		cmd := exec.Command("sh", "-c", `echo half >"$0"; (trap '' INT TERM; exec sh -c 'echo $$; exec sleep 600') & wait`, job.Path("file"))
		return job.Run(ctx, cmd, func(pid string) { underWay(pid, scratch) })
	}
	return r
}

func awaitDeath(t *testing.T, pid string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err != nil || strings.Contains(string(stat), ") Z ") {
			return
		}
	}
	t.Errorf("process %s outlived its build", pid)
}

func TestCancelEndsEveryProcess(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var pid, scratch string
	r := stubborn(func(p, s string) { pid, scratch = p, s; cancel() })
	if _, err := s.Ensure(ctx, r); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	awaitDeath(t, pid)
	if _, ok := s.Find(r); ok || exists(scratch) {
		t.Errorf("published: %v, scratch left: %v", ok, exists(scratch))
	}
}

func TestKilledBuildIsCleanedUpByTheNext(t *testing.T) {
	const storeVariable = "SBX_TEST_DOOMED_STORE"
	if dir := os.Getenv(storeVariable); dir != "" {
		_, err := Store(dir).Ensure(t.Context(), stubborn(func(pid, scratch string) { fmt.Println(pid, scratch) }))
		t.Fatalf("the build ended before it was killed: %v", err)
	}
	t.Parallel()
	s := newStore(t)
	builder := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	builder.Env = append(os.Environ(), storeVariable+"="+string(s))
	out, err := builder.StdoutPipe()
	if err := errors.Join(err, builder.Start()); err != nil {
		t.Fatal(err)
	}
	var pid, scratch string
	_, err = fmt.Fscan(bufio.NewReader(out), &pid, &scratch)
	_ = builder.Process.Kill()
	_ = builder.Wait()
	if err != nil || !exists(scratch) {
		t.Fatalf("the builder said %q %q, %v", pid, scratch, err)
	}

	b := ensure(t, s, writing("one", new(int)))
	awaitDeath(t, pid)
	if text, _ := os.ReadFile(b.Path("file")); string(text) != "one" || exists(scratch) || exists(b.dir+workSuffix) {
		t.Errorf("file %q, scratch left: %v, work left: %v", text, exists(scratch), exists(b.dir+workSuffix))
	}
}

func TestLinesDoNotDependOnHowTheyAreWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOf(rapid.StringMatching(`[a-z ]{0,9}`)).Draw(t, "lines")
		var text []byte
		for _, line := range want {
			text = append(text, line+rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")...)
		}
		var got []string
		w := lineWriter{emit: func(line string) { got = append(got, line) }}
		for chunk := range slices.Chunk(text, rapid.IntRange(1, 20).Draw(t, "chunk")) {
			_, _ = w.Write(chunk)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q", got)
		}
	})
}
