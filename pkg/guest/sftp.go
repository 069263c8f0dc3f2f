package guest

import (
	"errors"
	"io"
	"os"

	"github.com/pkg/sftp"
)

// serveSFTP is the whole life of a process that the agent starts as the user.
func serveSFTP() error {
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{newDirRenamer(os.Stdin), os.Stdout}, sftp.WithAllocator())
	if err != nil {
		return err
	}
	if err := server.Serve(); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
