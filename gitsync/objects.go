package gitsync

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/cache"
	"github.com/go-git/go-git/v5/plumbing/format/idxfile"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/storage/filesystem"

	"sbx/gitsync/internal/remote"
	"sbx/internal/progress"
)

const (
	packDir = "objects/pack"
	// Objects above largeObject are streamed instead of held in memory.
	largeObject = 8 << 20
	maxTagDepth = 32
)

// An objectStore is a directory that holds one pack and its index.
type objectStore struct {
	dir string
	// pack is their path under dir without the extension, or "" if there are no objects.
	pack  string
	index *idxfile.MemoryIndex
}

func (s *objectStore) has(hash plumbing.Hash) bool {
	found, err := s.index.Contains(hash)
	return found && err == nil
}

func (s *objectStore) open() *filesystem.Storage {
	return filesystem.NewStorageWithOptions(osfs.New(s.dir), cache.NewObjectLRUDefault(),
		filesystem.Options{ExclusiveAccess: true, KeepDescriptors: true, LargeObjectThreshold: largeObject})
}

func (s *objectStore) fetch(ctx context.Context, r *remote.Remote, wants []plumbing.Hash) error {
	if err := os.MkdirAll(filepath.Join(s.dir, packDir), 0o700); err != nil {
		return err
	}
	pack, err := os.Create(filepath.Join(s.dir, "incoming"))
	if err != nil {
		return err
	}
	defer pack.Close()
	received := &meter{ctx: ctx, event: progress.Event{Step: "Cloning " + r.Address.Public, Bytes: true}}
	if err := r.Fetch(wants, io.MultiWriter(pack, received)); err != nil {
		return err
	}
	r.Close()

	if _, err := pack.Seek(0, io.SeekStart); err != nil {
		return err
	}
	index, err := indexPack(ctx, pack)
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return damaged(r.Address.Public, err)
	}
	s.pack, s.index = packDir+"/pack-"+hex.EncodeToString(index.PackfileChecksum[:]), index
	if err := os.Rename(pack.Name(), filepath.Join(s.dir, s.pack+".pack")); err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(s.dir, s.pack+".idx"))
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	_, err = idxfile.NewEncoder(buffered).Encode(index)
	return errors.Join(err, buffered.Flush(), file.Close())
}

func indexPack(ctx context.Context, pack *os.File) (*idxfile.MemoryIndex, error) {
	index := &indexer{meter: meter{ctx: ctx, event: progress.Event{Step: "Indexing the repository"}}}
	parser, err := packfile.NewParser(packfile.NewScanner(cancellable{pack, ctx}), index)
	if err != nil {
		return nil, err
	}
	if _, err := parser.Parse(); err != nil {
		return nil, err
	}
	return index.Index()
}

type cancellable struct {
	io.ReadSeeker
	ctx context.Context
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.ReadSeeker.Read(p)
}

// An indexer reports the progress of an index.
type indexer struct {
	idxfile.Writer
	meter meter
}

func (x *indexer) OnHeader(count uint32) error {
	x.meter.event.Total = int64(count)
	return x.Writer.OnHeader(count)
}

func (x *indexer) OnInflatedObjectContent(hash plumbing.Hash, offset int64, crc uint32, content []byte) error {
	x.meter.add(1)
	return errors.Join(x.meter.ctx.Err(), x.Writer.OnInflatedObjectContent(hash, offset, crc, content))
}

// A meter reports a step ten times a second at most.
type meter struct {
	ctx   context.Context
	event progress.Event
	last  time.Time
}

func (m *meter) add(n int) {
	m.event.Done += int64(n)
	if time.Since(m.last) >= 100*time.Millisecond {
		m.last = time.Now()
		progress.Report(m.ctx, m.event)
	}
}

func (m *meter) Write(p []byte) (int, error) {
	m.add(len(p))
	return len(p), nil
}

// peel follows annotated tags to what they mark.
func peel(objects *filesystem.Storage, hash plumbing.Hash) (object.Object, error) {
	for range maxTagDepth {
		found, err := object.GetObject(objects, hash)
		tag, isTag := found.(*object.Tag)
		if err != nil || !isTag {
			return found, err
		}
		hash = tag.Target
	}
	return nil, errors.New("tags are nested too deeply")
}

func withPrefix(objects *filesystem.Storage, prefix string) ([]plumbing.Hash, error) {
	whole, err := hex.DecodeString(prefix[:len(prefix)&^1])
	if err != nil {
		return nil, err
	}
	hashes, err := objects.HashesWithPrefix(whole)
	return slices.DeleteFunc(hashes, func(hash plumbing.Hash) bool { return !strings.HasPrefix(hash.String(), prefix) }), err
}
