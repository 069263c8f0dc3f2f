package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/pkg/driver"
)

// dirDriver's disks are plain directories.
type dirDriver struct{ driver.Driver }

func (dirDriver) CloneDisk(_ context.Context, src, dst string) error {
	return os.CopyFS(dst, os.DirFS(src))
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantCode(t testing.TB, err error, code problem.Code) {
	t.Helper()
	if !problem.Is(err, code) {
		t.Fatalf("got the error %v, want the code %v", err, code)
	}
}

func newStore(t testing.TB) *Store {
	home := layout.Home(t.TempDir())
	ok(t, errors.Join(os.MkdirAll(home.Snapshots(), 0o700), os.MkdirAll(home.Scratch(), 0o700)))
	lookup := func(string) (driver.Driver, error) { return dirDriver{}, nil }
	return NewStore(home, machine.NewStore(home, lookup, func(string) error { return nil }))
}

// capture writes a machine with saved memory, whose disk holds text.
func capture(text string) func(layout.Machine) error {
	return func(dst layout.Machine) error {
		return errors.Join(
			os.MkdirAll(dst.Disk(), 0o700), os.MkdirAll(dst.Memory(), 0o700),
			os.WriteFile(filepath.Join(dst.Disk(), "data"), []byte(text), 0o700),
			os.WriteFile(filepath.Join(dst.Memory(), "pages"), []byte("pages"), 0o600),
			machine.Record{Driver: "dirs", Template: "base"}.Write(dst),
		)
	}
}

func take(t testing.TB, s *Store, name, text string) {
	t.Helper()
	_, err := s.Take(t.Context(), name, Origin{Workspace: "source"}, capture(text))
	ok(t, err)
}

func wantDisk(t testing.TB, m layout.Machine, text string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(m.Disk(), "data")); err != nil || string(got) != text {
		t.Fatalf("the disk holds %q (%v), want %q", got, err, text)
	}
}

// wantOnly checks the list, and that nothing else is left in the state directory.
func wantOnly(t testing.TB, s *Store, names ...string) {
	t.Helper()
	list, err := s.List()
	ok(t, err)
	var got []string
	for _, info := range list {
		got = append(got, info.Name)
	}
	if !slices.Equal(got, names) {
		t.Fatalf("the snapshots are %q, want %q", got, names)
	}
	for dir, want := range map[string]int{string(s.home): 2, s.home.Scratch(): 0, s.home.Snapshots(): len(names)} {
		if entries, err := os.ReadDir(dir); err != nil || len(entries) != want {
			t.Fatalf("%s holds %v (%v)", dir, entries, err)
		}
	}
}

func TestTakeDescribesTheSnapshot(t *testing.T) {
	s := newStore(t)
	info, err := s.Take(t.Context(), "a", Origin{Workspace: "source", Labels: map[string]string{"k": "v"}}, capture("x"))
	ok(t, err)
	if info.Name != "a" || info.Workspace != "source" || info.Labels["k"] != "v" || info.Driver != "dirs" ||
		info.Template != "base" || !info.Memory || info.CreatedAt.IsZero() || info.Problem != "" {
		t.Errorf("got %+v", info)
	}
}

func TestAFailedTakeLeavesNothing(t *testing.T) {
	s, failure := newStore(t), errors.New("no capture")
	_, err := s.Take(t.Context(), "a", Origin{}, func(dst layout.Machine) error { return errors.Join(capture("x")(dst), failure) })
	if !errors.Is(err, failure) {
		t.Errorf("a failed capture gave %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Take(ctx, "a", Origin{}, capture("x")); !errors.Is(err, context.Canceled) {
		t.Errorf("a canceled call gave %v", err)
	}
	for _, name := range []string{"", "..", "../a", "a/b", "-a"} {
		_, err := s.Take(t.Context(), name, Origin{}, capture("x"))
		wantCode(t, err, problem.Invalid)
		wantCode(t, s.Remove(name), problem.NotFound)
	}
	wantOnly(t, s)
}

func TestTheFirstToTakeANameKeepsIt(t *testing.T) {
	s := newStore(t)
	_, err := s.Take(t.Context(), "a", Origin{}, func(dst layout.Machine) error {
		take(t, s, "a", "first")
		return capture("overtaken")(dst)
	})
	wantCode(t, err, problem.Exists)
	_, err = s.Take(t.Context(), "a", Origin{}, func(layout.Machine) error { return errors.New("captured in vain") })
	wantCode(t, err, problem.Exists)
	wantDisk(t, s.home.Snapshot("a").Machine(), "first")
	wantOnly(t, s, "a")
}

func TestACloneOutlivesItsSnapshot(t *testing.T) {
	s, dst := newStore(t), layout.Machine(filepath.Join(t.TempDir(), "machine"))
	take(t, s, "a", "kept")
	ok(t, s.Clone(t.Context(), "a", dst))
	ok(t, s.Remove("a"))
	wantOnly(t, s)
	wantDisk(t, dst, "kept")
	if r, err := machine.Read(dst); err != nil || r.Template != "base" || !machine.HasMemory(dst) {
		t.Errorf("the clone has the record %+v (%v) and memory=%v", r, err, machine.HasMemory(dst))
	}
	wantCode(t, s.Remove("a"), problem.NotFound)
	wantCode(t, s.Clone(t.Context(), "a", dst), problem.NotFound)
}

func TestListIsOldestFirst(t *testing.T) {
	s := newStore(t)
	for _, name := range []string{"c", "a", "b"} {
		take(t, s, name, "x")
	}
	wantOnly(t, s, "c", "a", "b")
}

func TestADamagedSnapshotIsListedAndRemovable(t *testing.T) {
	s := newStore(t)
	take(t, s, "a", "x")
	ok(t, os.WriteFile(s.home.Snapshot("a").Record(), []byte("{"), 0o600))
	if list, err := s.List(); err != nil || len(list) != 1 || list[0].Problem == "" {
		t.Errorf("got %+v, %v", list, err)
	}
	ok(t, s.Remove("a"))
	wantOnly(t, s)
}
