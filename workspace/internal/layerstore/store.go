// Package layerstore keeps machine directories in S3, as content-addressed layers that they share.
// docs/internals/store.md has the format, and why hosts can collect layers while others reuse them.
package layerstore

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/bucket"
	"sbx/internal/sys/durable"
)

// Objects is what a store needs of a [bucket.Bucket].
type Objects interface {
	Put(ctx context.Context, key string, data []byte) error
	Get(ctx context.Context, key string, limit int64) ([]byte, error)
	Has(ctx context.Context, key string) (bool, error)
	Delete(ctx context.Context, key string) error
	List(ctx context.Context, prefix string) ([]bucket.Object, error)
}

// A Store is a place, and the way to it. All that it reads is untrusted.
type Store struct {
	Place
	Objects Objects
}

// parallel is how many layers one transfer works on at once.
const parallel = 8

var buffers = sync.Pool{New: func() any { return new([maxLayer]byte) }}

// each works on the items a few at once, with a buffer for a layer.
func each[T any](ctx context.Context, items []T, work func(ctx context.Context, item T, buffer []byte) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, item := range items {
		if running.Err() != nil {
			break
		}
		group.Go(func() error {
			buffer := buffers.Get().(*[maxLayer]byte)
			defer buffers.Put(buffer)
			return work(running, item, buffer[:])
		})
	}
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}

// A meter reports the progress of a step.
type meter struct {
	mu    sync.Mutex
	event progress.Event
	shown time.Time
}

func newMeter(step string, total int64) *meter {
	return &meter{event: progress.Event{Step: step, Total: total, Bytes: true}}
}

func (m *meter) add(ctx context.Context, bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.event.Done += bytes; time.Since(m.shown) > 100*time.Millisecond {
		m.shown = time.Now()
		progress.Report(ctx, m.event)
	}
}

func (s Store) layerKey(digest string) string { return s.key(layersDir + digest) }

// rereads is how often something that fails its checks is read, since the damage may have been done on the way.
const rereads = 3

// Read gives a manifest. The error for one that is missing has [fs.ErrNotExist].
func (s Store) Read(ctx context.Context, a Address) (m *Manifest, err error) {
	for range rereads {
		var packed []byte
		if packed, err = s.Objects.Get(ctx, s.key(a.below), maxManifest); errors.Is(err, fs.ErrNotExist) {
			return nil, problem.New(problem.NotFound, "there is nothing at %s%w", a, absent{}).Next("`sbx store ls %s` lists what is there", s.Place)
		} else if err != nil {
			return nil, err
		}
		if m, err = decodeManifest(packed); err == nil {
			return m, nil
		} else if errors.Is(err, durable.ErrNewer) {
			return nil, problem.New(problem.Conflict, "%s %w", a, err).Next("upgrade sbx")
		}
	}
	return nil, problem.New(problem.Invalid, "%s %w", a, err).Next("send it again, or remove it with `sbx store rm %s`", a)
}

// absent is [fs.ErrNotExist] without its words.
type absent struct{}

func (absent) Error() string { return "" }
func (absent) Unwrap() error { return fs.ErrNotExist }

// Has reports whether there is a manifest at a.
func (s Store) Has(ctx context.Context, a Address) (bool, error) {
	return s.Objects.Has(ctx, s.key(a.below))
}

// Remove deletes a manifest, if it is there, and leaves its layers to [Store.Prune].
func (s Store) Remove(ctx context.Context, a Address) error {
	return s.Objects.Delete(ctx, s.key(a.below))
}

// Snapshots lists the exported snapshots.
func (s Store) Snapshots(ctx context.Context) ([]Address, error) { return s.list(ctx, snapshotsDir) }

// Copies lists the backups and offloads of the workspace with that ID, or of all.
func (s Store) Copies(ctx context.Context, id string) ([]Address, error) {
	if id != "" {
		id += "/"
	}
	return s.list(ctx, copiesDir+id)
}

func (s Store) list(ctx context.Context, dir string) (all []Address, _ error) {
	objects, err := s.Objects.List(ctx, s.key(dir))
	for _, o := range slices.DeleteFunc(objects, isFolder) {
		all = append(all, Address{s.Place, strings.TrimPrefix(o.Key, s.key(""))})
	}
	return all, err
}

// isFolder is true of the empty objects that consoles and some servers make.
func isFolder(o bucket.Object) bool { return strings.HasSuffix(o.Key, "/") }

// ReadEach passes see each manifest or why it cannot be used, one at a time, and passes over those that have gone.
func (s Store) ReadEach(ctx context.Context, all []Address, see func(Address, *Manifest, error) error) error {
	var mu sync.Mutex
	return each(ctx, all, func(ctx context.Context, a Address, _ []byte) error {
		m, err := s.Read(ctx, a)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, durable.ErrNewer) && !errors.Is(err, bucket.ErrTooLarge):
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		return see(a, m, err)
	})
}

// readLayer gives nil for a layer that is missing or damaged.
func (s Store) readLayer(ctx context.Context, l Layer, buffer []byte) (_ layerData, moved int64, _ error) {
	for range rereads {
		packed, err := s.Objects.Get(ctx, s.layerKey(l.SHA256), maxPacked)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, bucket.ErrTooLarge) {
			break
		} else if err != nil {
			return nil, moved, err
		}
		moved += int64(len(packed))
		if data := l.unpack(packed, buffer); data != nil {
			return data, moved, nil
		}
	}
	return nil, moved, nil
}

func (s Store) lostLayer(l Layer) error {
	return problem.New(problem.Unavailable, "the layer %s%s/%s is missing or damaged", scheme, s.Bucket, s.layerKey(l.SHA256)).
		Next("put that object back, or send it again from a host that has the files, with --verify")
}
