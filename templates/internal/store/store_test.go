package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
)

// writing gives a recipe for one file, and counts its builds.
func writing(text string, builds *int) Recipe {
	return Recipe{Kind: "test", Inputs: []string{text}, Title: "the sample", Build: func(_ context.Context, job *Job) error {
		*builds++
		return os.WriteFile(job.Path("file"), []byte(text), 0o600)
	}}
}

func newStore(t *testing.T) Store { return Store(filepath.Join(t.TempDir(), "a cache, with spaces")) }

func ensure(t *testing.T, s Store, r Recipe) Build {
	t.Helper()
	b, err := s.Ensure(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestBuildsOnceAndAgainAfterDamage(t *testing.T) {
	s, builds := newStore(t), 0
	r := writing("one", &builds)
	b := ensure(t, s, r)
	if again := ensure(t, s, r); builds != 1 || again.ID != b.ID {
		t.Fatalf("%d builds, IDs %s and %s", builds, b.ID, again.ID)
	}
	for name, damage := range map[string]func() error{
		"missing file": func() error { return os.Remove(b.Path("file")) },
		"short file":   func() error { return errors.Join(os.Chmod(b.Path("file"), 0o600), os.Truncate(b.Path("file"), 1)) },
		"bad record":   func() error { return os.WriteFile(b.Path(recordFile), []byte("{"), 0o600) },
	} {
		if err := damage(); err != nil {
			t.Fatal(err)
		}
		if text, _ := os.ReadFile(ensure(t, s, r).Path("file")); string(text) != "one" {
			t.Errorf("after a %s, the file holds %q", name, text)
		}
	}
	if ensure(t, s, writing("two", &builds)).ID == b.ID {
		t.Error("other contents have the same ID")
	}
}

func TestSecondCallerWaitsAndSaysSo(t *testing.T) {
	s, builds := newStore(t), 0
	r := writing("one", &builds)
	started, waiting := make(chan struct{}), make(chan struct{})
	slow := r
	slow.Build = func(ctx context.Context, job *Job) error {
		close(started)
		<-waiting
		return r.Build(ctx, job)
	}
	var first sync.WaitGroup
	first.Go(func() {
		if _, err := s.Ensure(t.Context(), slow); err != nil {
			t.Error(err)
		}
	})
	<-started

	if freed, err := s.Prune(); freed != 0 || err != nil {
		t.Errorf("pruning during a build: %d, %v", freed, err)
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Ensure(impatient, r); !errors.Is(err, context.Canceled) {
		t.Errorf("a canceled wait gave %v", err)
	}

	var step string
	_, err := s.Ensure(progress.With(t.Context(), func(e progress.Event) { step = e.Step; close(waiting) }), r)
	first.Wait()
	if err != nil || builds != 1 || !strings.Contains(step, "Waiting") {
		t.Errorf("error %v, %d builds, step %q", err, builds, step)
	}
}

func TestFailureLeavesNothing(t *testing.T) {
	s, builds := newStore(t), 0
	r, fault, scratch := writing("one", &builds), errors.New("fault"), ""
	failing := r
	failing.Build = func(ctx context.Context, job *Job) (err error) {
		scratch, err = job.Scratch()
		return errors.Join(err, r.Build(ctx, job), fault)
	}
	if _, err := s.Ensure(t.Context(), failing); !errors.Is(err, fault) {
		t.Fatalf("got %v", err)
	}
	entries, _ := os.ReadDir(string(s))
	if _, ok := s.Find(r); ok || scratch == "" || exists(scratch) || len(entries) != 1 {
		t.Errorf("found %v, scratch %q, entries %v", ok, scratch, entries)
	}
}

func TestPruneKeepsWhatIsWanted(t *testing.T) {
	s, builds := newStore(t), 0
	if freed, err := s.Prune(); freed != 0 || err != nil {
		t.Fatalf("pruning no store: %d, %v", freed, err)
	}
	const size = 1 << 16
	current := writing("current", &builds)
	ensure(t, s, current)
	old := ensure(t, s, writing(strings.Repeat("o", size), &builds))
	linked := ensure(t, s, writing(strings.Repeat("l", size), &builds))
	if err := os.Link(linked.Path("file"), filepath.Join(t.TempDir(), "in a workspace")); err != nil {
		t.Fatal(err)
	}
	freed, err := s.Prune(current)
	if err != nil || freed < size || freed >= 2*size {
		t.Errorf("freed %d, %v; want the one file that has no other link", freed, err)
	}
	if _, ok := s.Find(current); !ok || exists(old.dir) || exists(linked.dir) {
		t.Errorf("current kept: %v, old kept: %v, %v", ok, exists(old.dir), exists(linked.dir))
	}
}

func TestUnusableCacheNamesTheRemedy(t *testing.T) {
	_, err := Store("/dev/null/cache").Ensure(t.Context(), writing("one", new(int)))
	if err == nil || !strings.Contains(problem.From(err).Hint, "SBX_CACHE") {
		t.Errorf("got %v", err)
	}
}

func TestScratchAvoidsAnUnfitTMPDIR(t *testing.T) {
	for _, name := range []string{"private", "with space"} {
		dir := filepath.Join(t.TempDir(), name)
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		t.Setenv("TMPDIR", dir)
		if parent, err := ScratchParent(); err != nil || parent == dir {
			t.Errorf("got %q, %v", parent, err)
		}
	}
}
