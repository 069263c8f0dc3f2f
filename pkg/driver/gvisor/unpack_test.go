package gvisor

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"sbx/pkg/driver"
)

func archive(t *testing.T, headers ...tar.Header) io.Reader {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range headers {
		h.ModTime = time.Unix(1e9, 0)
		must(t, w.WriteHeader(&h))
		_, err := w.Write(make([]byte, h.Size))
		must(t, err)
	}
	must(t, w.Close())
	return &out
}

func TestUnpack(t *testing.T) {
	b, g := newBench(t, driver.Shape{CPUs: 1, MemoryBytes: 256 << 20, DiskBytes: 32 << 20})
	m := g.Machine.(driver.Unpacker)
	g.Sh("cd /tmp; mkdir app outside full full/x sticky /dev/shm/other $(seq 0 9); chmod +t sticky; ln -s outside link")
	for _, dir := range []string{"/", "/tmp/missing", "/tmp/full", "/tmp/sticky", "/tmp/link", "/dev/shm/other", "/etc/passwd"} {
		if m.CanUnpack(t.Context(), dir) {
			t.Errorf("%s was not left to the agent", dir)
		}
	}

	soft := tar.Header{Name: "soft", Typeflag: tar.TypeSymlink, Linkname: "/tmp/outside"}
	must(t, m.Unpack(t.Context(), "/tmp/app", archive(t,
		tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o550},
		tar.Header{Name: "bin/run", Mode: 0o600, Size: 1},
		tar.Header{Name: "bin/run", Mode: 0o4775, Size: 300_000},
		tar.Header{Name: "a/b/caf\xe9", Mode: 0o444},
		tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o550},
		soft,
		tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "bin/run"},
	)))

	// Two blocks are a file of one, with no end of the archive after it.
	first := func() io.Reader { return io.LimitReader(archive(t, tar.Header{Name: "x", Size: 512}), 1024) }
	for i, c := range []struct {
		want    string
		archive io.Reader
	}{
		{"leads out", archive(t, tar.Header{Name: "../outside/escaped"})},
		{"not a directory", archive(t, soft, tar.Header{Name: "soft/escaped"})},
		{"too long", archive(t, tar.Header{Name: strings.Repeat("x", 300)})},
		{"unexpected EOF", io.LimitReader(first(), 1000)},
		{"broken", io.MultiReader(first(), iotest.ErrReader(errors.New("broken")))},
		{"/tmp/5: no space", archive(t, tar.Header{Name: "big", Size: 40 << 20})},
	} {
		if err := m.Unpack(t.Context(), fmt.Sprint("/tmp/", i), c.archive); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	g.Expect("rm /tmp/5/big; ls /tmp/outside", "")

	// stalled gives an archive that does something once it has been read from, and never ends.
	stalled := func(then func()) io.Reader {
		r, w := io.Pipe()
		t.Cleanup(func() { w.Close() })
		start := first()
		go func() {
			_, _ = io.Copy(w, start)
			then()
		}()
		return r
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := m.Unpack(ctx, "/tmp/8", stalled(cancel)); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancel: %v", err)
	}

	const (
		look = "cd /tmp/app; find . ! -user dev -o ! -group dev; stat -c '%a %Y' bin; stat -c '%a %Y %s %h' bin/run a/b/* soft"
		want = "550 1000000000\n4775 1000000000 300000 2\n444 1000000000 0 1\n777 1000000000 12 1"
	)
	b.Start(t, b.Clone(t, g.Capture())).Expect(look, want)
	if err := m.Unpack(t.Context(), "/tmp/9", stalled(g.Kill)); err == nil {
		t.Error("no error after a kill")
	}
	b.Start(t, g.Dir).Expect(look, want)
}
