// Package testimage assembles OCI images for tests, and serves them on loopback.
package testimage

import (
	"archive/tar"
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// An Entry is one of a layer.
type Entry struct {
	tar.Header
	Data string
}

func File(name string, mode int64, data string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: int64(len(data))}, data}
}

func Dir(name string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
}

func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Program is a program of the host's.
func Program(t testing.TB, name, hostPath string) Entry {
	t.Helper()
	data, err := os.ReadFile(hostPath)
	must(t, err)
	return File(name, 0o755, string(data))
}

// OwnedBy gives the entry another owner.
func (e Entry) OwnedBy(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Tar panics at an entry that no archive can hold.
func Tar(entries ...Entry) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		if err := w.WriteHeader(&e.Header); err != nil {
			panic(err)
		}
		_, _ = io.WriteString(w, e.Data) // a test may want one that is cut short
	}
	w.Close()
	return archive.Bytes()
}

// New makes an image for this host of uncompressed archives.
func New(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	t.Helper()
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	must(t, err)
	for _, archive := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, tarball.WithCompressedCaching)
		must(t, err)
		img, err = mutate.AppendLayers(img, layer)
		must(t, err)
	}
	return img
}

// A Registry is a real one, in memory.
type Registry struct {
	*httptest.Server
	// Host is how a reference begins.
	Host string

	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
}

func NewRegistry(t testing.TB) *Registry {
	r := new(Registry)
	serve := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if answered := r.intercept.Load(); answered == nil || !(*answered)(w, req) {
			serve.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(r.Close)
	r.Host = strings.TrimPrefix(r.URL, "http://")
	return r
}

// Intercept shows each request to a function, which says whether it has answered.
func (r *Registry) Intercept(answer func(http.ResponseWriter, *http.Request) bool) {
	r.intercept.Store(&answer)
}

// RequireLogin refuses every later request that lacks the password.
func (r *Registry) RequireLogin(user, password string) {
	r.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		if u, p, _ := req.BasicAuth(); u == user && p == password {
			return false
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
}

// Push gives the reference of an image or an index.
func (r *Registry) Push(t testing.TB, repository string, what remote.Taggable) string {
	t.Helper()
	ref, err := name.ParseReference(r.Host + "/" + repository)
	must(t, err)
	must(t, remote.Push(ref, what))
	return ref.String()
}
