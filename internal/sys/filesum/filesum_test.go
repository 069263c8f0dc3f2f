package filesum

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

func must(t rapid.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestASumDependsOnEveryByteAndNotOnHoles(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	sparse, full := filepath.Join(dir, "sparse"), filepath.Join(dir, "full")
	rapid.Check(t, func(t *rapid.T) {
		data := make([]byte, rapid.IntRange(1, 4*chunk).Draw(t, "size"))
		place := rapid.IntRange(0, len(data)-1)
		f, err := os.Create(sparse)
		must(t, err, f.Truncate(int64(len(data))))
		defer f.Close()
		for _, at := range rapid.SliceOfN(place, 0, 5).Draw(t, "written") {
			data[at] = 1
			_, err := f.WriteAt(data[at:][:1], int64(at))
			must(t, err)
		}
		sum, err := Of(ctx, sparse)
		must(t, err, os.WriteFile(full, data, 0o600), sum.Check(ctx, full))

		data[place.Draw(t, "changed")] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		must(t, os.WriteFile(full, data, 0o600), f.Truncate(int64(len(data)-1)))
		for _, path := range []string{full, sparse, filepath.Join(dir, "missing")} {
			if err := sum.Check(ctx, path); !errors.Is(err, ErrDamaged) {
				t.Fatalf("%s gave %v", path, err)
			}
		}
	})
}

func TestChunksThatChangePlacesAreDamage(t *testing.T) {
	path, data := filepath.Join(t.TempDir(), "file"), make([]byte, 2*chunk)
	data[0], data[chunk] = 1, 2
	must(t, os.WriteFile(path, data, 0o600))
	sum, err := Of(t.Context(), path)
	data[0], data[chunk] = 2, 1
	must(t, err, os.WriteFile(path, data, 0o600))
	if err := sum.Check(t.Context(), path); !errors.Is(err, ErrDamaged) {
		t.Fatalf("got %v", err)
	}
}

func TestAKnownSumOutlivesDamage(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "sub", "file")
	must(t, os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("good"), 0o600))
	first, err := Write(t.Context(), dir, nil)
	must(t, err, first["sub/file"].Check(t.Context(), path), os.WriteFile(path, []byte("evil"), 0o600), os.Remove(filepath.Join(dir, File)))
	_, err = Write(t.Context(), dir, first)
	must(t, err)
	second, err := Read(dir)
	if must(t, err); len(second) != 1 || !errors.Is(second["sub/file"].Check(t.Context(), path), ErrDamaged) {
		t.Fatalf("the damaged file has %v", second)
	}
}

func TestReadRefusesWhatIsNoListOfSums(t *testing.T) {
	dir := t.TempDir()
	if sums, err := Read(dir); sums != nil || err != nil {
		t.Errorf("no record gave %v, %v", sums, err)
	}
	for _, text := range []string{"", "{", `{"format":1,"data":{}}`, `{"format":1,"data":{"../x":{"bytes":1,"hash":"1"}}}`} {
		must(t, os.WriteFile(filepath.Join(dir, File), []byte(text), 0o600))
		if _, err := Read(dir); !errors.Is(err, ErrDamaged) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func BenchmarkOf(b *testing.B) {
	path, data := filepath.Join(b.TempDir(), "file"), make([]byte, 512<<20)
	for i := 0; i < len(data); i += chunk {
		data[i] = 1
	}
	must(b, os.WriteFile(path, data, 0o600))
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		_, err := Of(b.Context(), path)
		must(b, err)
	}
}
