package guest

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/pkg/sftp"
)

func TestSFTPRenamesADirectoryOnlyOntoAnEmptyOne(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	near, far := net.Pipe()
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{newDirRenamer(far), far})
	must(err)
	go server.Serve() //nolint:errcheck // the client sees a failure
	c, err := sftp.NewClientPipe(near, near)
	must(err)
	defer c.Close()

	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	for _, name := range []string{"from", "empty", "full/kept"} {
		must(c.MkdirAll(in(name)))
	}
	// Its requests are longer than the buffer.
	data := bytes.Repeat([]byte("data"), 5*sftpBuffer)
	f, err := c.Create(in("from/file"))
	must(err)
	_, err = f.Write(data)
	must(err)

	if c.PosixRename(in("from"), in("full")) == nil || c.PosixRename(in("from/file"), in("empty")) == nil {
		t.Error("a rename that rename(2) refuses went through")
	}
	must(c.PosixRename(in("from"), in("empty")))
	if moved, err := os.ReadFile(in("empty/file")); !bytes.Equal(moved, data) {
		t.Errorf("the file has %d bytes: %v", len(moved), err)
	}
	_, err = c.Stat(in("full/kept"))
	must(err)
}
