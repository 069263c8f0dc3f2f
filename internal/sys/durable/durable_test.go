package durable

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want || err != nil {
		t.Fatalf("%s has %q, %v; want %q", path, got, err, want)
	}
}

func TestAWriteIsWholeOrAbsent(t *testing.T) {
	dir := t.TempDir()
	path, broken := filepath.Join(dir, "file"), errors.New("broken")
	must(t, WriteFile(path, []byte("old"), 0o600))
	err := Write(path, 0o600, func(w io.Writer) error {
		_, err := io.WriteString(w, "half")
		wantFile(t, path, "old")
		return errors.Join(err, broken)
	})
	if !errors.Is(err, broken) {
		t.Fatalf("Write gave %v", err)
	}
	wantFile(t, path, "old")
	must(t, WriteFile(path, []byte("new"), 0o664))
	wantFile(t, path, "new")
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o664 {
		t.Errorf("the file is %v, %v", info, err)
	}
	if entries, err := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the directory has %v, %v", entries, err)
	}
}

func TestAFailedSyncIsReported(t *testing.T) {
	faults, dir := t.TempDir(), t.TempDir()
	t.Setenv("SBX_FAULTS", faults)
	path := filepath.Join(dir, "file")
	for name, do := range map[string]func() error{
		"WriteFile": func() error { return WriteFile(path, nil, 0o600) },
		"Rename":    func() error { return Rename(path, path+".2") },
		"Remove":    func() error { return Remove(path) },
		"ShareDir":  func() error { return ShareDir(dir, filepath.Join(t.TempDir(), "copy")) },
	} {
		must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.WriteFile(filepath.Join(faults, "sync"), []byte("fail"), 0o600)))
		if do() == nil {
			t.Errorf("%s did not sync, or hid the failure", name)
		}
	}
	must(t, Remove(filepath.Join(dir, "missing")))
}

func TestRecords(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record")
	var got []int
	if err := ReadRecord(path, 2, &got); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing record gave %v", err)
	}
	must(t, WriteRecord(path, 2, 7))
	wantFile(t, path, "{\n  \"format\": 2,\n  \"crc32\": \"1db87a14\",\n  \"data\": 7\n}\n")
	for text, want := range map[string]problem.Code{
		`{"format":1,"data":[7]}`:                      "",
		`{"format":2,"data":[7],"more":1}`:             "",
		`{"format":3,"data":"changed"}`:                problem.Conflict,
		`{"format":2,"data":"changed"}`:                problem.Internal,
		`{"format":2,"crc32":"1bb7ff09","data":[ 7 ]}`: "",
		`{"format":2,"crc32":"1bb7ff09","data":[6]}`:   problem.Internal,
		`{"format":3,"crc32":"1bb7ff09","data":[7]}`:   problem.Internal,
		`{"format":2}`:    problem.Internal,
		`{"data":[7]}`:    problem.Internal,
		`{"format":2,"da`: problem.Internal,
		``:                problem.Internal,
	} {
		must(t, os.WriteFile(path, []byte(text), 0o600))
		got = nil
		err := ReadRecord(path, 2, &got)
		if want == "" && (err != nil || len(got) != 1) || want != "" && !problem.Is(err, want) || errors.Is(err, ErrNewer) != (want == problem.Conflict) {
			t.Errorf("%s gave %v, %v; want the code %q", text, got, err, want)
		}
	}
}

func TestCopyKeepsTheContentsOfASparseFile(t *testing.T) {
	dir := t.TempDir()
	src, dst := filepath.Join(dir, "src"), filepath.Join(dir, "dst")
	rapid.Check(t, func(t *rapid.T) {
		want := make([]byte, rapid.IntRange(1, 64<<10).Draw(t, "size"))
		f, err := os.Create(src)
		must(t, err)
		defer f.Close()
		must(t, errors.Join(f.Truncate(int64(len(want))), os.RemoveAll(dst)))
		for _, at := range rapid.SliceOfN(rapid.IntRange(0, len(want)-1), 0, 5).Draw(t, "written") {
			want[at] = 1
			_, err := f.WriteAt([]byte{1}, int64(at))
			must(t, err)
		}
		must(t, Copy(src, dst))
		if got, err := os.ReadFile(dst); !bytes.Equal(got, want) {
			t.Fatalf("the copy differs: %v", err)
		}
	})
}

func TestCopyReplacesNothing(t *testing.T) {
	dir := t.TempDir()
	src, dst := filepath.Join(dir, "src"), filepath.Join(dir, "dst")
	must(t, errors.Join(os.WriteFile(src, []byte("new"), 0o600), os.WriteFile(dst, []byte("old"), 0o600)))
	for _, do := range []func(src, dst string) error{Copy, Share} {
		if err := do(src, dst); !errors.Is(err, fs.ErrExist) {
			t.Errorf("copying onto a file gave %v", err)
		}
		wantFile(t, dst, "old")
	}
}

func TestShareDirLinksATree(t *testing.T) {
	src, dst := t.TempDir(), filepath.Join(t.TempDir(), "copy")
	must(t, os.Mkdir(filepath.Join(src, "sub"), 0o700))
	must(t, os.WriteFile(filepath.Join(src, "sub", "file"), []byte("x"), 0o400))
	must(t, ShareDir(src, dst))
	a, errA := os.Stat(filepath.Join(src, "sub", "file"))
	b, errB := os.Stat(filepath.Join(dst, "sub", "file"))
	if must(t, errors.Join(errA, errB)); !os.SameFile(a, b) {
		t.Error("the file was copied, not linked")
	}
	if err := ShareDir(src, dst); !errors.Is(err, fs.ErrExist) {
		t.Errorf("sharing into a directory that exists gave %v", err)
	}
}
