package daemon

import (
	"archive/tar"
	"errors"
	"io"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/quota"
	"sbx/internal/sys/host"
)

const (
	// maxUploaded bounds all that the tokens of a state directory hold at once.
	maxUploaded = 16 * units.GiB
	// entryCost is the least that a file, a link or a directory counts for, which bounds their number.
	entryCost = 8 * units.KiB
)

// uploadRoom is that bound, or less if the quota is or the host's disk is nearly full.
func (d *daemon) uploadRoom() int64 {
	room := maxUploaded
	if q, err := quota.Read(d.home); err == nil && q.Max.DiskBytes > 0 {
		room = min(room, q.Max.DiskBytes)
	}
	if free, err := host.FreeDisk(string(d.home)); err == nil {
		room = min(room, free/2)
	}
	return room
}

// grow counts more bytes for u, before they are written.
func (s *uploads) grow(u *upload, size, room int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var total int64
	for _, other := range s.held {
		total += other.bytes
	}
	if size = max(size, entryCost); size > room-total {
		return problem.New(problem.NoRoom, "the uploads would take more than the %s that there is room for", units.FormatSize(room)).
			Next("send less, or name the repository by its URL")
	}
	u.bytes += size
	return nil
}

// bounded passes on a tar archive, each of whose entries admit may refuse. What they hold stays for their owner to read and delete.
func bounded(from io.Reader, admit func(size int64) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		in, out, buffer := tar.NewReader(from), tar.NewWriter(w), make([]byte, 256<<10)
		for {
			header, err := in.Next()
			if errors.Is(err, io.EOF) {
				w.CloseWithError(out.Close())
				return
			}
			if err == nil {
				err = admit(header.Size)
			}
			if err == nil {
				header.Format, header.Mode = tar.FormatPAX, header.Mode&0o777|0o600
				if header.Typeflag == tar.TypeDir {
					header.Mode |= 0o700
				}
				err = out.WriteHeader(header)
			}
			if err == nil {
				_, err = io.CopyBuffer(out, in, buffer)
			}
			if err != nil {
				w.CloseWithError(err)
				return
			}
		}
	}()
	return r
}
