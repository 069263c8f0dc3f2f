package e2b

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

func TestUploadsStayWithinTheirLimit(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, ".cut-short"), nil, 0o600))
	a, err := openArchives(dir, 6*units.MiB)
	must(t, err)
	hash := func(letter string) string { return strings.Repeat(letter, 64) }
	megabytes := func(n int) func(io.Writer) error {
		return func(w io.Writer) (err error) {
			for ; n > 0 && err == nil; n-- {
				_, err = w.Write(make([]byte, units.MiB))
			}
			return err
		}
	}
	age := func(letter string, by time.Duration) {
		must(t, os.Chtimes(a.path(hash(letter)), time.Time{}, time.Now().Add(-by)))
	}
	expect := func(when, want string) {
		t.Helper()
		entries, err := os.ReadDir(dir)
		must(t, err)
		got := ""
		for _, entry := range entries {
			got += entry.Name()[:1]
		}
		if got != want || a.arriving != 0 {
			t.Fatalf("%s there are %q, want %q, and %d bytes are arriving", when, got, want, a.arriving)
		}
	}
	refused := func(err error) {
		t.Helper()
		if !problem.Is(err, problem.NoRoom) {
			t.Fatalf("got %v, want no room", err)
		}
	}

	must(t, a.put(hash("a"), 2*units.MiB, megabytes(2)))
	must(t, a.put(hash("b"), -1, megabytes(2)))
	refused(a.put(hash("c"), 3*units.MiB, func(io.Writer) error { panic("it was read") }))
	refused(a.put(hash("c"), -1, megabytes(3)))
	must(t, a.put(hash("c"), 2*units.MiB, func(w io.Writer) error {
		refused(a.put(hash("d"), 0, megabytes(0)))
		return megabytes(2)(w)
	}))
	expect("while all are wanted", "abc")

	age("a", 3*time.Hour)
	age("b", 2*time.Hour)
	age("c", time.Hour)
	if !a.use(hash("a")) || a.use(hash("d")) {
		t.Fatal("it mistakes which there are")
	}
	refused(a.put(hash("d"), 5*units.MiB, megabytes(5)))
	expect("after an upload that could not fit", "abc")
	must(t, a.put(hash("d"), 0, megabytes(0)))
	expect("after one that could", "acd")

	age("c", archiveKept+time.Hour)
	a.sweep()
	expect("after a sweep", "ad")
}
