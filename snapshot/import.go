package snapshot

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/klauspost/compress/zstd"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/api"
)

// The limits of an archive.
const (
	maxLength   = 4 * units.TiB
	maxManifest = 4 * units.MiB
	maxWindow   = 64 << 20
)

func refuse(format string, args ...any) error {
	return problem.New(problem.Invalid, "the archive "+format, args...).Next("export it again; nothing was changed")
}

// Import makes a snapshot from an archive, under its own name unless one is
// given. The archive is a stranger's: its files get no permission to be run, and
// check is asked about its machine before anything else can see that.
func (s *Store) Import(ctx context.Context, name string, r io.Reader, check func(layout.Machine) error) (api.Snapshot, error) {
	plain, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return api.Snapshot{}, err
	}
	defer plain.Close()
	im := &importer{ctx: ctx, archive: tar.NewReader(plain), sum: sha256.New(), buffer: make([]byte, 1<<20)}
	m, err := im.readManifest()
	if err != nil {
		return api.Snapshot{}, err
	}
	return s.Take(ctx, cmp.Or(name, m.Name), m.Portable(), func(dst layout.Machine) error {
		im.root = filepath.Dir(string(dst))
		if err := im.readFiles(); err != nil {
			return err
		}
		if err := durable.Sync(im.dirs...); err != nil {
			return err
		}
		// The end of the frame has a checksum of its own.
		if n, err := io.CopyN(io.Discard, plain, 1<<20); !errors.Is(err, io.EOF) {
			return im.unreadable(cmp.Or(err, fmt.Errorf("%d bytes follow its end", n)))
		}
		if err := fault.At("import-read"); err != nil {
			return err
		}
		return check(dst)
	})
}

type importer struct {
	ctx     context.Context
	archive *tar.Reader
	sum     hash.Hash
	buffer  []byte
	root    string

	file  *os.File
	last  run
	files int
	dirs  []string
}

func (im *importer) unreadable(cause error) error {
	switch {
	case im.ctx.Err() != nil:
		return context.Cause(im.ctx)
	case errors.Is(cause, io.EOF), errors.Is(cause, io.ErrUnexpectedEOF):
		return refuse("is cut short")
	case errors.Is(cause, zstd.ErrMagicMismatch):
		return problem.New(problem.Invalid, "that is not an archive from `sbx snapshot export`").Next("check the file's name")
	}
	return refuse("is damaged: %v", cause)
}

func (im *importer) next() (run, error) {
	h, err := im.archive.Next()
	if err != nil {
		return run{}, im.unreadable(err)
	}
	length, badLength := strconv.ParseInt(h.PAXRecords[lengthRecord], 10, 64)
	offset, badOffset := strconv.ParseInt(h.PAXRecords[offsetRecord], 10, 64)
	if h.Typeflag != tar.TypeReg || badLength != nil || badOffset != nil || length > maxLength || offset < 0 || offset > length || h.Size > length-offset {
		return run{}, refuse("has the entry %.200q, which is not part of a snapshot", h.Name)
	}
	return run{h.Name, length, offset, h.Size}, nil
}

func (im *importer) readManifest() (m manifest, _ error) {
	r, err := im.next()
	if err != nil {
		return m, err
	}
	if r.name != recordEntry || r.size > maxManifest {
		return m, refuse("does not begin with a snapshot's record")
	}
	r.enter(im.sum)
	text, err := io.ReadAll(io.TeeReader(im.archive, im.sum))
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if m.Format > archiveFormat {
		return m, problem.New(problem.Conflict, "the archive %w: it has format %d, and this one reads up to %d", durable.ErrNewer, m.Format, archiveFormat).Next("upgrade sbx")
	}
	if err != nil {
		return m, im.unreadable(err)
	}
	return m, nil
}

func (im *importer) readFiles() error {
	defer func() { im.file.Close() }()
	for {
		r, err := im.next()
		if err == nil && r.name != im.last.name {
			err = im.finishFile()
			if err == nil && r.name == checksumEntry {
				return im.readChecksum()
			}
			if err == nil {
				err = im.beginFile(r)
			}
		}
		if err == nil {
			err = im.readRun(r)
		}
		if err != nil {
			return err
		}
	}
}

func (im *importer) readChecksum() error {
	digest, err := io.ReadAll(io.LimitReader(im.archive, 128))
	if err != nil {
		return im.unreadable(err)
	}
	if string(digest) != hex.EncodeToString(im.sum.Sum(nil)) {
		return refuse("is damaged: it fails its checksum")
	}
	return nil
}

// beginFile takes only plain names. Since it makes nothing but files and directories, no path can lead through a link.
func (im *importer) beginFile(r run) (err error) {
	parts := strings.Split(r.name, "/")
	if within, rooted := strings.CutPrefix(r.name, machineEntry+"/"); !rooted || !machine.PlainPath(within) {
		return refuse("has the path %.200q, which leaves its root or is not part of a snapshot", r.name)
	}
	if im.files++; im.files > machine.MaxFiles {
		return refuse("has more than %d files", machine.MaxFiles)
	}
	if r.length > machine.MaxLength(r.name) {
		return refuse("has a record of %s", units.FormatSize(r.length))
	}
	for i := 1; i < len(parts); i++ {
		if dir := filepath.Join(im.root, filepath.Join(parts[:i]...)); os.Mkdir(dir, 0o700) == nil {
			im.dirs = append(im.dirs, dir)
		}
	}
	im.file, err = os.OpenFile(filepath.Join(im.root, r.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.ENOTDIR) {
		return refuse("has %.200q twice", r.name)
	} else if err != nil {
		return err
	}
	im.last = run{name: r.name, length: r.length}
	return im.file.Truncate(r.length)
}

func (im *importer) finishFile() error {
	if im.file == nil {
		return nil
	}
	if err := im.file.Sync(); err != nil {
		return err
	}
	return im.file.Close()
}

func (im *importer) readRun(r run) error {
	if im.file == nil || r.length != im.last.length || r.offset < im.last.offset+im.last.size {
		return refuse("has the parts of %.200q out of order", r.name)
	}
	im.last = r
	r.enter(im.sum)
	for done := int64(0); done < r.size; {
		part := im.buffer[:min(int64(len(im.buffer)), r.size-done)]
		if _, err := io.ReadFull(im.archive, part); err != nil || im.ctx.Err() != nil {
			return im.unreadable(err)
		}
		if free, err := host.FreeDisk(im.root); err == nil && free < machine.ImportReserve {
			return problem.New(problem.NoRoom, "the snapshot does not fit: the host's disk has %s left", units.FormatSize(free)).Next("free some space; `sbx df` shows what sbx holds")
		}
		im.sum.Write(part)
		if _, err := im.file.WriteAt(part, r.offset+done); err != nil {
			return err
		}
		done += int64(len(part))
	}
	return nil
}
