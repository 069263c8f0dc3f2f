package program

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/pkg/driver/firecracker/internal/standin"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

const (
	archiveName = "firecracker-v1.16.1-x86_64.tgz"
	archivePath = "/v1.16.1/" + archiveName
	sumPath     = archivePath + ".sha256.txt"
	member      = "release-v1.16.1-x86_64/firecracker-v1.16.1-x86_64"
)

// release is laid out as Firecracker's release scripts do it.
func release(t *testing.T, members ...string) map[string][]byte {
	var archive bytes.Buffer
	zip := gzip.NewWriter(&archive)
	files := tar.NewWriter(zip)
	for _, name := range members {
		must(t, files.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(name))}))
		_, err := files.Write([]byte(name))
		must(t, err)
	}
	must(t, errors.Join(files.Close(), zip.Close()))
	return map[string][]byte{archivePath: archive.Bytes(), sumPath: fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive.Bytes()), archiveName)}
}

// newStore has no Firecracker installed, and downloads from a local server.
func newStore(t *testing.T, serve http.HandlerFunc) Store {
	t.Setenv(Variable, "")
	t.Setenv("PATH", t.TempDir())
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	return Store{Downloads: filepath.Join(t.TempDir(), "runtimes"), Kept: filepath.Join(t.TempDir(), "shared", "firecracker"), Releases: server.URL,
		SHA256: fmt.Sprintf("%x", sha256.Sum256(release(t, member)[archivePath]))}
}

func serving(files map[string][]byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if data, ok := files[r.URL.Path]; ok {
			_, _ = w.Write(data)
		} else {
			http.NotFound(w, r)
		}
	}
}

func noDownloads(t *testing.T) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) { t.Errorf("asked for %s", r.URL) }
}

func TestDownloadIsCheckedAndOutlivesTheCache(t *testing.T) {
	files := release(t, member+".debug", member)
	s := newStore(t, serving(files))
	s.SHA256 = fmt.Sprintf("%x", sha256.Sum256(files[archivePath]))
	if p, err := s.Find(t.Context()); err != nil || p.Path != "" || p.Version != Pinned() {
		t.Fatalf("Find gave %+v, %v", p, err)
	}
	var others sync.WaitGroup
	for range 3 {
		others.Go(func() {
			if _, err := s.Get(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	others.Wait()
	must(t, errors.Join(os.RemoveAll(s.Downloads), os.RemoveAll(s.Kept)))

	var last progress.Event
	_, err := s.Get(progress.With(t.Context(), func(e progress.Event) { last = e }))
	must(t, err)
	if size := int64(len(files[archivePath])); last.Done != size || last.Total != size || !last.Bytes {
		t.Errorf("the progress ended at %+v, want %d bytes", last, size)
	}
	clear(files)
	must(t, os.RemoveAll(s.Downloads))
	p, err := s.Get(t.Context())
	must(t, err)
	if data, _ := os.ReadFile(p.Path); string(data) != member {
		t.Errorf("the program is %q", data)
	}
}

func TestBadDownloadsLeaveNothing(t *testing.T) {
	with := func(path string, change func([]byte) []byte) http.HandlerFunc {
		files := release(t, member)
		if files[path] = change(files[path]); files[path] == nil {
			delete(files, path)
		}
		return serving(files)
	}
	for want, serve := range map[string]http.HandlerFunc{
		"the published one is":   with(archivePath, func(b []byte) []byte { return append(b, 0) }),
		"sha256.txt: status 404": with(sumPath, func([]byte) []byte { return nil }),
		"has no checksum":        with(sumPath, func([]byte) []byte { return []byte("<html>Please sign in</html>") }),
		"is larger than":         with(sumPath, func(b []byte) []byte { return bytes.Repeat(b, 1000) }),
		"the archive has no":     serving(release(t, "../"+member)),
		"and sbx expects":        serving(release(t, member, "other")),
		"unexpected EOF":         func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") },
		"nothing arrived":        func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(want, func(t *testing.T) {
			if want == "nothing arrived" {
				t.Setenv("SBX_TIMEOUT_SCALE", "0.01")
			}
			s := newStore(t, serve)
			if want == "the archive has no" {
				s.SHA256 = fmt.Sprintf("%x", sha256.Sum256(release(t, "../"+member)[archivePath]))
			}
			_, err := s.Get(t.Context())
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(problem.From(err).Hint, Variable) {
				t.Errorf("Get gave %v", err)
			}
			if left, _ := os.ReadDir(s.Downloads); len(left) > 0 {
				t.Errorf("%s is left", left[0].Name())
			}
		})
	}
}

func TestWhichBinaryIsUsed(t *testing.T) {
	version := standin.Build(t)
	s := newStore(t, serving(release(t, member)))
	script := filepath.Join(t.TempDir(), "firecracker")
	must(t, os.WriteFile(script, []byte("#!/bin/sh\necho Firecracker v1.16.1\n"), 0o700))

	for path, want := range map[string]string{
		version("1.14.4"):   "is Firecracker 1.14.4, and sbx needs 1.15.0 or later",
		version("1.9.1"):    "is Firecracker 1.9.1, and",
		version("unknown"):  "is not Firecracker",
		script:              "is not a static build",
		script + ".missing": "is not a program",
		t.TempDir():         "is not a program",
	} {
		t.Setenv(Variable, path)
		if _, err := s.Get(t.Context()); err == nil || !strings.Contains(err.Error(), path+" "+want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	t.Setenv("PATH", filepath.Dir(version("1.16.2")))
	for named, want := range map[string]Version{"": {1, 16, 2}, version("1.15.1"): {1, 15, 1}, version("2.0.0-dev"): {2, 0, 0}} {
		t.Setenv(Variable, named)
		if p, err := s.Get(t.Context()); err != nil || p.Version != want {
			t.Errorf("with %q got %+v, %v", named, p, err)
		}
	}

	t.Setenv(Variable, "")
	t.Setenv("PATH", filepath.Dir(version("1.7.0")))
	var notices string
	p, err := s.Get(progress.With(t.Context(), func(e progress.Event) { notices += e.Notice }))
	if err != nil || p.Version != Pinned() || !strings.Contains(notices, "is Firecracker 1.7.0") {
		t.Errorf("with an old one on the PATH got %+v, %v and the notice %q", p, err, notices)
	}
}

func TestAFlawedBinaryServesOnlyIfTheDownloadFails(t *testing.T) {
	flawed := map[string]string{"has faults in restoring": standin.Build(t)("1.16.0"), "has no seccomp rules": filepath.Join(t.TempDir(), "firecracker")}
	cc := exec.Command("cc", "-static", "-xc", "-o", flawed["has no seccomp rules"], "-")
	cc.Stdin = strings.NewReader(`int puts(const char *); int main(void) { puts("Firecracker v1.16.1"); }`)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Skipf("NOT TESTED: no static program can be built against glibc: %v\n%s", err, out)
	}
	for flaw, path := range flawed {
		files, asked := map[string][]byte{}, 0
		s := newStore(t, func(w http.ResponseWriter, r *http.Request) { asked++; serving(files)(w, r) })
		t.Setenv("PATH", filepath.Dir(path))
		for range 2 {
			if p, err := s.Get(t.Context()); err != nil || p.Path != path || !strings.Contains(fmt.Sprint(p.Flaw), flaw) || asked != 1 {
				t.Errorf("after %d failed downloads got %+v, %v", asked, p, err)
			}
		}
		files = release(t, member)
		must(t, os.Chtimes(filepath.Join(s.Downloads, failedFile), time.Time{}, time.Now().Add(-retryAfter)))
		p, err := s.Get(t.Context())
		if data, _ := os.ReadFile(p.Path); err != nil || string(data) != member || p.Flaw != nil {
			t.Errorf("a day later got %+v, %v", p, err)
		}
	}
}

func TestTheVersionThatSavedMemoryIsKept(t *testing.T) {
	version := standin.Build(t)
	s := newStore(t, noDownloads(t))
	old := version("1.15.0")
	t.Setenv(Variable, old)
	_, err := s.Get(t.Context())
	must(t, errors.Join(err, os.Remove(old)))

	for _, c := range []struct {
		installed string
		want      Version
	}{
		{"", Version{1, 15, 0}},
		{old, Version{1, 15, 0}},
		{version("1.17.0"), Version{1, 15, 0}},
		{version("1.15.1"), Version{1, 15, 1}},
		{version("1.17.0"), Version{1, 15, 1}},
	} {
		t.Setenv(Variable, c.installed)
		p, err := s.GetFor(t.Context(), Version{1, 15, 0})
		if _, statErr := os.Stat(p.Path); err != nil || statErr != nil || p.Version != c.want {
			t.Errorf("with %q got %+v, %v", c.installed, p, err)
		}
	}
	if _, err := s.GetFor(t.Context(), Version{1, 18, 0}); !errors.Is(err, ErrNoneRestores) {
		t.Errorf("for a version that was never here got %v", err)
	}
}

func TestChecksumFiles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sum := rapid.StringMatching("[0-9a-fA-F]{64}").Draw(t, "sum")
		pick := func(label string, from ...string) string { return rapid.SampledFrom(from).Draw(t, label) }
		text := pick("start", "", "\uFEFF", strings.Repeat("0", 64)+"  other.tgz\n") + sum + pick("gap", "  ", " *") + archiveName + pick("end", "", "\n", "\r\n")
		if got, ok := checksumOf(text, archiveName); !ok || got != sum {
			t.Fatalf("%q gave %q", text, got)
		}
		if got, ok := checksumOf(sum[:rapid.IntRange(0, 63).Draw(t, "cut")]+"  "+archiveName, archiveName); ok {
			t.Fatalf("accepted %q", got)
		}
	})
}
