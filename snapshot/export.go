package snapshot

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// An archive is a tar stream in zstd. It has the snapshot's record, then each
// run of data in the machine's files, then the checksum of those. Runs keep
// holes out of it, which archive/tar cannot.
const (
	recordEntry   = "sbx-snapshot.json"
	machineEntry  = "machine"
	checksumEntry = "SHA256"

	// These PAX records give the length of a file, and where in it a run goes.
	lengthRecord = "SBX.length"
	offsetRecord = "SBX.offset"

	archiveFormat = 1
)

type manifest struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	record
}

// A run is an entry, as the checksum covers it.
type run struct {
	name                 string
	length, offset, size int64
}

func (r run) enter(sum hash.Hash) {
	fmt.Fprintf(sum, "%q %d %d %d\n", r.name, r.length, r.offset, r.size)
}

// Portable leaves out what opens the host to a guest or steers its tools, which means nothing on another, or the wrong thing.
func (o Origin) Portable() Origin {
	o.Containment.Secrets, o.Containment.Egress.HostPorts, o.Labels, o.ExpiresAt = nil, nil, nil, nil
	o.WorkspaceID, o.CheckpointOf, o.CheckpointNumber, o.DiskVersion = "", "", 0, ""
	return o
}

// Export writes a snapshot as an archive. It writes nothing unless the snapshot can be read.
func (s *Store) Export(ctx context.Context, name string, w io.Writer) error {
	staged, release, err := s.machines.Stage()
	if err != nil {
		return err
	}
	defer release()
	r, err := s.pin(name, layout.Snapshot(staged))
	if err != nil {
		return err
	}
	if c := r.Containment; len(c.Secrets)+len(c.Egress.HostPorts) > 0 {
		progress.Notice(ctx, "the secrets and host ports of %s stay here, outside the archive; give them to `sbx create` again after the import", name)
	}
	r.Origin = r.Portable()
	head, err := json.Marshal(manifest{archiveFormat, name, r})
	if err != nil {
		return err
	}
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	e := exporter{ctx, tar.NewWriter(compressed), sha256.New()}
	err = e.add(run{recordEntry, int64(len(head)), 0, int64(len(head))}, bytes.NewReader(head))
	if err == nil {
		err = fs.WalkDir(os.DirFS(staged), machineEntry, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			return e.addFile(name, filepath.Join(staged, name))
		})
	}
	if err == nil {
		digest := hex.EncodeToString(e.sum.Sum(nil))
		err = e.add(run{checksumEntry, int64(len(digest)), 0, int64(len(digest))}, strings.NewReader(digest))
	}
	if err == nil {
		err = e.archive.Close()
	}
	if err != nil {
		compressed.Reset(io.Discard) // which waits for its writers
		return err
	}
	return compressed.Close()
}

// Pin gives dst links to a snapshot's files, which then outlast its removal, and says when it was taken.
func (s *Store) Pin(name string, dst layout.Snapshot) (Origin, time.Time, error) {
	r, err := s.pin(name, dst)
	return r.Origin, r.CreatedAt, err
}

// pin links a snapshot's machine into dst, so that a slow reader keeps nobody from removing it.
func (s *Store) pin(name string, dst layout.Snapshot) (record, error) {
	s.readers.RLock()
	defer s.readers.RUnlock()
	r, _, err := s.read(name)
	if err != nil {
		return r, err
	}
	return r, durable.ShareDir(string(s.home.Snapshot(name).Machine()), string(dst.Machine()))
}

type exporter struct {
	ctx     context.Context
	archive *tar.Writer
	sum     hash.Hash
}

func (e exporter) addFile(name, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	// The first run is empty, so that a file that is all holes has one too.
	if err := e.add(run{name: name, length: info.Size()}, strings.NewReader("")); err != nil {
		return err
	}
	return durable.EachExtent(f, func(offset, size int64) error {
		return e.add(run{name, info.Size(), offset, size}, io.NewSectionReader(f, offset, size))
	})
}

func (e exporter) add(r run, data io.Reader) error {
	if err := context.Cause(e.ctx); err != nil {
		return err
	}
	err := e.archive.WriteHeader(&tar.Header{
		Name: r.name, Size: r.size, Mode: 0o600, Format: tar.FormatPAX,
		PAXRecords: map[string]string{lengthRecord: strconv.FormatInt(r.length, 10), offsetRecord: strconv.FormatInt(r.offset, 10)},
	})
	if err == nil {
		r.enter(e.sum)
		_, err = io.Copy(io.MultiWriter(e.archive, e.sum), data)
	}
	return err
}
