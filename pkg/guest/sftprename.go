package guest

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"syscall"

	"golang.org/x/crypto/ssh"
)

// A dirRenamer passes SFTP requests on, but renames a directory onto an empty one itself.
// The server has [os.Rename] do that, which refuses what rename(2) allows and a mount must.
type dirRenamer struct {
	requests *bufio.Reader
	// instead is sent in the place of a request that has been dealt with.
	instead []byte
	// left is what remains of the request that is being passed on.
	left int64
}

type posixRename struct {
	ID                  uint32 `sshtype:"200"`
	Extension, From, To string
}

// A setStat with no flags changes nothing, and has the server report success in its turn.
type setStat struct {
	ID    uint32 `sshtype:"9"`
	Path  string
	Flags uint32
}

const (
	sftpLengthSize = 4
	// sftpBuffer holds a rename with the longest of paths.
	sftpBuffer = 16 << 10
)

func newDirRenamer(requests io.Reader) *dirRenamer {
	return &dirRenamer{requests: bufio.NewReaderSize(requests, sftpBuffer)}
}

func (r *dirRenamer) Read(p []byte) (n int, err error) {
	if r.left == 0 && len(r.instead) == 0 {
		if err := r.next(); err != nil {
			return 0, err
		}
	}
	if len(r.instead) > 0 {
		n = copy(p, r.instead)
		r.instead = r.instead[n:]
		return n, nil
	}
	n, err = r.requests.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	return n, err
}

// next leaves whatever is wrong with a request for the server to report.
func (r *dirRenamer) next() error {
	length, err := r.requests.Peek(sftpLengthSize)
	if err != nil {
		return err
	}
	if r.left = sftpLengthSize + int64(binary.BigEndian.Uint32(length)); r.left > sftpBuffer {
		return nil
	}
	var rename posixRename
	packet, _ := r.requests.Peek(int(r.left))
	if ssh.Unmarshal(packet[sftpLengthSize:], &rename) != nil || rename.Extension != "posix-rename@openssh.com" {
		return nil
	}
	if target, _ := os.Lstat(rename.To); target != nil && target.IsDir() && syscall.Rename(rename.From, rename.To) == nil {
		done := ssh.Marshal(setStat{ID: rename.ID, Path: rename.To})
		r.instead, r.left = append(binary.BigEndian.AppendUint32(nil, uint32(len(done))), done...), 0
		_, err = r.requests.Discard(len(packet))
	}
	return err
}
