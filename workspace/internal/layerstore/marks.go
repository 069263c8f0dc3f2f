package layerstore

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/bucket"
)

// A sender claims the layers that it needs, and a collector announces those that it means to delete. Each
// writes its mark and only then looks for the other's, so at least one sees the other, and gives way.
// That takes no conditional write, which many servers ignore.
const (
	claimMark = "claim-"
	sweepMark = "sweep-"

	// A mark is void after its life by the server's clock. Its writer relies on it for half of that by its own.
	claimLife = 24 * time.Hour
	sweepLife = 10 * time.Minute
)

type mark struct {
	key  string
	made time.Time
}

// age goes by two clocks: one stands still while the host is suspended, and the other can be set back.
func (m mark) age() time.Duration { return max(time.Since(m.made), time.Since(m.made.Round(0))) }

func (s Store) mark(ctx context.Context, kind string, layers map[string]bool) (mark, error) {
	m := mark{s.key(workDir + kind + strings.ToLower(rand.Text())), time.Now()}
	return m, s.Objects.Put(ctx, m.key, pack([]byte(strings.Join(slices.Collect(maps.Keys(layers)), "\n")+"\n")))
}

// withdraw may fail, since a mark that stays runs out.
func (s Store) withdraw(ctx context.Context, m mark) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = s.Objects.Delete(ctx, m.key)
}

// marks lists those of a kind, as they stand after own was written. It also
// proves that the server lists an object as soon as it has it, on which all of this rests.
func (s Store) marks(ctx context.Context, own mark, kind string, life time.Duration) (live, void []bucket.Object, _ error) {
	all, err := s.Objects.List(ctx, s.key(workDir))
	if err != nil {
		return nil, nil, err
	}
	at := slices.IndexFunc(all, func(o bucket.Object) bool { return o.Key == own.key })
	if at < 0 {
		return nil, nil, problem.New(problem.Unavailable, "the server of %s does not list an object that it has just taken, so it cannot be shared safely", s.Place).
			Next("use a server whose listings are consistent, with no cache in front of it")
	}
	now := all[at].Modified
	for _, o := range all {
		switch {
		case !strings.HasPrefix(o.Key, s.key(workDir+kind)) || o.Key == own.key:
		case now.Sub(o.Modified) > life:
			void = append(void, o)
		default:
			live = append(live, o)
		}
	}
	return live, void, nil
}

// readMark gives no layers for one that has been withdrawn.
func (s Store) readMark(ctx context.Context, key string) ([]string, error) {
	packed, err := s.Objects.Get(ctx, key, maxManifest)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	text, err := decoder().DecodeAll(packed, nil)
	if err != nil || len(text) == 0 {
		return nil, problem.New(problem.Unavailable, "%s%s/%s %w", scheme, s.Bucket, key, errDamaged).Next("try again; it runs out within a day")
	}
	return strings.Fields(string(text)), nil
}

// claim returns once no collector will delete a layer of m.
func (s Store) claim(ctx context.Context, m *Manifest) (mark, error) {
	needed := map[string]bool{}
	m.addLayersTo(needed)
	own, err := s.mark(ctx, claimMark, needed)
	if err != nil {
		return own, err
	}
	// Any later collector sees the claim.
	sweeps, _, err := s.marks(ctx, own, sweepMark, sweepLife)
	for _, sweep := range sweeps {
		if err == nil {
			err = s.outlast(ctx, sweep.Key, needed, own)
		}
	}
	return own, err
}

// outlast waits for the end of a sweep, if that has any of the needed layers.
func (s Store) outlast(ctx context.Context, sweep string, needed map[string]bool, own mark) error {
	doomed, err := s.readMark(ctx, sweep)
	if !errors.Is(err, errDamaged) && !slices.ContainsFunc(doomed, func(l string) bool { return needed[l] }) {
		return err
	}
	progress.Step(ctx, "Waiting for a prune of %s", s.Place)
	for pause := 50 * time.Millisecond; time.Since(own.made) < sweepLife; pause = min(2*pause, 2*time.Second) {
		if has, err := s.Objects.Has(ctx, sweep); !has {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
	return nil
}
