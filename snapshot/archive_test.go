package snapshot

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
)

func accept(layout.Machine) error { return nil }

func export(t testing.TB, s *Store, name string) []byte {
	var archive bytes.Buffer
	ok(t, s.Export(t.Context(), name, &archive))
	return archive.Bytes()
}

type entry struct {
	name, data     string
	length, offset int64
	link           byte
}

func file(name, data string) entry { return entry{name: name, data: data, length: int64(len(data))} }

// craft makes a tar stream with a true checksum, so that only the entries can be at fault.
func craft(t testing.TB, entries ...entry) []byte {
	var plain bytes.Buffer
	w, sum := tar.NewWriter(&plain), sha256.New()
	add := func(e entry) {
		h := &tar.Header{Name: e.name, Size: int64(len(e.data)), Mode: 0o4777, Typeflag: e.link, PAXRecords: map[string]string{
			lengthRecord: strconv.FormatInt(e.length, 10), offsetRecord: strconv.FormatInt(e.offset, 10),
		}}
		if e.link != 0 {
			h.Linkname = ".."
		}
		ok(t, w.WriteHeader(h))
		_, err := w.Write([]byte(e.data))
		ok(t, err)
		run{e.name, e.length, e.offset, h.Size}.enter(sum)
		sum.Write([]byte(e.data))
	}
	for _, e := range entries {
		add(e)
	}
	add(file(checksumEntry, hex.EncodeToString(sum.Sum(nil))))
	ok(t, w.Close())
	return plain.Bytes()
}

func compress(t testing.TB, plain []byte) []byte {
	w, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	ok(t, err)
	return w.EncodeAll(plain, nil)
}

var (
	head = file(recordEntry, `{"format":1,"name":"a"}`)
	data = file("machine/disk/data", "contents")
)

type badArchive struct {
	name  string
	plain []byte
	want  string
}

func badArchives(t testing.TB) []badArchive {
	with := func(entries ...entry) []byte { return craft(t, append([]entry{head}, entries...)...) }
	good := with(data)
	return []badArchive{
		{"no record", craft(t, data), "does not begin with"},
		{"a broken record", craft(t, file(recordEntry, "{"), data), "is damaged"},
		{"a newer format", craft(t, file(recordEntry, `{"format":2}`), data), "format 2"},
		{"a path for a name", craft(t, file(recordEntry, `{"format":1,"name":"../a"}`), data), "../a"},
		{"a parent", with(file("machine/../../x", "x")), "leaves its root"},
		{"an absolute path", with(file("/machine/x", "x")), "leaves its root"},
		{"a file beside the machine", with(file("other/x", "x")), "leaves its root"},
		{"a file for the machine", with(file("machine", "x")), "leaves its root"},
		{"a deep path", with(file("machine/a/b/c/d/e", "x")), "leaves its root"},
		{"a volume's tag", with(file("machine/disk/"+layout.VolumeTag(""), "{}")), "leaves its root"},
		{"a symbolic link", with(entry{name: "machine/x", link: tar.TypeSymlink}), "has the entry"},
		{"a hard link", with(entry{name: "machine/x", link: tar.TypeLink}), "has the entry"},
		{"an endless file", with(entry{name: "machine/x", length: maxLength + 1}), "has the entry"},
		{"a negative offset", with(entry{name: "machine/x", length: 1, offset: -1}), "has the entry"},
		{"data past the end", with(entry{name: "machine/x", data: "xx", length: 2, offset: 1}), "has the entry"},
		{"a huge record", with(entry{name: "machine/machine.json", length: maxManifest + 1}), "has a record of"},
		{"a file twice", with(data, file("machine/x", ""), data), "twice"},
		{"a file for a directory", with(file("machine/disk", ""), data), "twice"},
		{"runs that overlap", with(data, data), "out of order"},
		{"a length that changes", with(data, entry{name: data.name, length: 99, offset: 50}), "out of order"},
		{"changed data", bytes.Replace(good, []byte("contents"), []byte("Contents"), 1), "fails its checksum"},
		{"no checksum", good[:bytes.Index(good, []byte("contents"))+512], "is cut short"},
		{"a long tail", append(with(data), make([]byte, 2<<20)...), "follow its end"},
	}
}

func TestExportAndImportKeepDataAndHolesButNoGrants(t *testing.T) {
	const length, middle = 16 << 20, 8 << 20
	from, to := newStore(t), newStore(t)
	origin := Origin{Workspace: "source", Env: map[string]string{"A": "b"}, Labels: map[string]string{"k": "v"}}
	_, err := from.Take(t.Context(), "a", origin, func(dst layout.Machine) error {
		ok(t, capture("kept")(dst))
		f, err := os.Create(filepath.Join(dst.Disk(), "sparse"))
		ok(t, err)
		_, err = f.WriteAt([]byte("island"), middle)
		return errors.Join(err, f.Truncate(length), f.Close())
	})
	ok(t, err)
	archive := export(t, from, "a")
	wantOnly(t, from, "a")
	for _, name := range []string{"", "b"} {
		_, err := to.Import(t.Context(), name, bytes.NewReader(archive), accept)
		ok(t, err)
	}
	wantOnly(t, to, "a", "b")

	got, record, err := to.Inspect("b")
	if err != nil || got.Workspace != "source" || got.Env["A"] != "b" || got.Labels != nil || record.Template != "base" {
		t.Errorf("got %+v, %+v, %v", got, record, err)
	}
	m, want := to.home.Snapshot("b").Machine(), make([]byte, length)
	wantDisk(t, m, "kept")
	copy(want[middle:], "island")
	sparse := filepath.Join(m.Disk(), "sparse")
	if contents, err := os.ReadFile(sparse); err != nil || !bytes.Equal(contents, want) {
		t.Errorf("the sparse file differs (%v)", err)
	}
	if stored := storedBytes(t, sparse); stored > storedBytes(t, filepath.Join(from.home.Snapshot("a").Machine().Disk(), "sparse"))+1<<20 {
		t.Errorf("the sparse file grew to %d bytes", stored)
	}
}

func storedBytes(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	ok(t, err)
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

func TestImportDropsTheGrantsThatAnArchiveClaims(t *testing.T) {
	s := newStore(t)
	claims := file(recordEntry, `{"format":1,"name":"a","labels":{"k":"v"},"expires_at":"2000-01-01T00:00:00Z","containment":{"egress":{"host_ports":[22]}}}`)
	_, err := s.Import(t.Context(), "", bytes.NewReader(compress(t, craft(t, claims, file("machine/machine.json", `{"format":1,"data":{}}`)))), accept)
	ok(t, err)
	if got, _, err := s.Inspect("a"); err != nil || got.Labels != nil || got.ExpiresAt != nil || got.Containment.Egress.HostPorts != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestImportRefusesBadArchives(t *testing.T) {
	for _, bad := range badArchives(t) {
		t.Run(bad.name, func(t *testing.T) {
			s := newStore(t)
			_, err := s.Import(t.Context(), "", bytes.NewReader(compress(t, bad.plain)), accept)
			if err == nil || !strings.Contains(err.Error(), bad.want) || problem.Is(err, problem.Internal) {
				t.Errorf("got the error %v, want a refusal with %q", err, bad.want)
			}
			wantOnly(t, s)
		})
	}
}

func TestImportRefusesADamagedStream(t *testing.T) {
	s := newStore(t)
	take(t, s, "a", "x")
	archive := export(t, s, "a")
	changed := bytes.Clone(archive)
	changed[len(changed)-1] ^= 1
	for _, damaged := range [][]byte{nil, []byte("not an archive"), archive[:len(archive)/2], archive[:len(archive)-1], changed} {
		_, err := s.Import(t.Context(), "b", bytes.NewReader(damaged), accept)
		wantCode(t, err, problem.Invalid)
		wantOnly(t, s, "a")
	}
}

func TestImportAsksBeforeItLists(t *testing.T) {
	s, refusal := newStore(t), errors.New("not this machine")
	_, err := s.Import(t.Context(), "", bytes.NewReader(compress(t, craft(t, head, data))), func(m layout.Machine) error {
		wantDisk(t, m, data.data)
		if s.Exists("a") {
			t.Error("it is listed already")
		}
		return refusal
	})
	if !errors.Is(err, refusal) {
		t.Errorf("got %v", err)
	}
	wantOnly(t, s)
}

// FuzzImport varies the tar stream, since few changes to a compressed one get past zstd.
func FuzzImport(f *testing.F) {
	f.Add(craft(f, head, data))
	for _, bad := range badArchives(f) {
		if len(bad.plain) < 1<<20 {
			f.Add(bad.plain)
		}
	}
	f.Fuzz(func(t *testing.T, plain []byte) {
		s := newStore(t)
		if _, err := s.Import(t.Context(), "a", bytes.NewReader(compress(t, plain)), accept); err != nil {
			wantOnly(t, s)
			return
		}
		wantOnly(t, s, "a")
		ok(t, filepath.WalkDir(string(s.home.Snapshot("a")), func(path string, e fs.DirEntry, err error) error {
			if err != nil || e.IsDir() {
				return err
			}
			info, err := e.Info()
			if err == nil && info.Mode() != 0o600 {
				t.Errorf("%s has the mode %v", path, info.Mode())
			}
			return err
		}))
	})
}
