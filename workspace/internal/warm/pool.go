package warm

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/workspace/internal/room"
	"sbx/workspace/internal/supervisorapi"
)

const (
	// settleTime keeps a refill from competing with the create that caused it, and with its first command.
	settleTime = 200 * time.Millisecond
	// spareMemory is what the host must have available for the pool to grow.
	spareMemory = units.GiB
)

// A Pool keeps a few guests running for the creates that are to come.
//
// They are restored from a base, so no user's command, variable or file has
// been in one. The pool follows demand: it keeps spares of each base that has been
// asked for twice, until that has not been asked for in a while.
type Pool struct {
	cache *Cache
	room  *room.Ledger
	log   *slog.Logger
	asked chan struct{}
	// filling is held while a spare is made, so that Drain misses none.
	filling sync.Mutex

	mu     sync.Mutex
	demand demand
	spares []*spare
}

type spare struct {
	*supervisorapi.Spare
	key string
	dir layout.Workspace
}

// NewPool makes a pool that stays empty until [Pool.Keep].
func NewPool(cache *Cache, ledger *room.Ledger, log *slog.Logger) *Pool {
	return &Pool{cache: cache, room: ledger, log: log, asked: make(chan struct{}, 1)}
}

// Size is how many spares are ready.
func (p *Pool) Size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.spares)
}

// Take notes the demand for a base. If it has a spare, it moves that one's machine and lock into the
// reserved directory dir, and the caller assigns it. Otherwise it gives nil, and dir is as it was.
func (p *Pool) Take(base Base, dir layout.Workspace) (*supervisorapi.Spare, error) {
	key, err := base.Key()
	if err != nil {
		return nil, err
	}
	s := p.pop(base, key)
	if s == nil {
		return nil, nil
	}
	if running, _ := supervisorapi.Running(s.dir); !running {
		p.discard(s)
		return nil, nil
	}
	if err := s.moveTo(dir); err != nil {
		p.discard(s)
		return nil, err
	}
	return s.Spare, nil
}

func (s *spare) moveTo(dir layout.Workspace) error {
	if err := os.Link(dir.Record(), s.dir.Record()); err != nil {
		return err
	}
	if err := durable.Sync(string(s.dir)); err != nil {
		return err
	}
	if err := durable.Exchange(string(s.dir), string(dir)); err != nil {
		return err
	}
	if err := fault.At("spare-moved"); err != nil {
		return err
	}
	// The runtime knows its files by the old path.
	if err := os.RemoveAll(string(s.dir)); err != nil {
		return err
	}
	return os.Symlink(string(dir), string(s.dir))
}

func (p *Pool) pop(base Base, key string) *spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demand.note(base, key, time.Now())
	select {
	case p.asked <- struct{}{}:
	default:
	}
	at := slices.IndexFunc(p.spares, func(s *spare) bool { return s.key == key })
	if at < 0 {
		return nil
	}
	s := p.spares[at]
	p.spares = slices.Delete(p.spares, at, at+1)
	return s
}

// Keep holds size spares of each wanted base until ctx ends, and then empties the pool.
func (p *Pool) Keep(ctx context.Context, size int) {
	defer p.Drain()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(timeouts.Scale(unusedAfter / 10)):
			p.sweep(false)
		case <-p.asked:
			time.Sleep(settleTime)
		}
		for size > 0 && ctx.Err() == nil && p.addOne(ctx, size) {
		}
	}
}

// plan dismisses the spares that are not wanted, and gives the base that lacks the most.
func (p *Pool) plan(size int) (next request, lacking int) {
	p.mu.Lock()
	wanted := p.demand.wanted(time.Now())
	p.mu.Unlock()
	places := map[string]int{}
	for _, r := range wanted {
		places[r.key] = min(size, maxSpares/len(wanted))
	}
	p.dismiss(func(s *spare) bool {
		places[s.key]--
		return places[s.key] < 0
	})
	for _, r := range wanted {
		if places[r.key] > lacking {
			next, lacking = r, places[r.key]
		}
	}
	return next, lacking
}

// addOne reports whether it did.
func (p *Pool) addOne(ctx context.Context, size int) bool {
	p.filling.Lock()
	defer p.filling.Unlock()
	next, lacking := p.plan(size)
	if lacking == 0 || p.room.Unclaimed() < spareMemory {
		return false
	}
	base := next.base
	s := &spare{key: next.key, dir: p.cache.home.Spare(rand.Text()[:12])}
	err := os.Mkdir(string(s.dir), 0o700)
	if err == nil {
		err = p.cache.CloneBase(ctx, base, s.dir.Machine())
	}
	var claim *room.Claim
	if err == nil {
		claim, err = p.room.Admit(ctx, "a spare guest", p.room.ToStart(s.dir.Machine()))
	}
	if err == nil {
		defer claim.Release()
		s.Spare, err = supervisorapi.LaunchSpare(ctx, supervisorapi.Config{
			Home: p.cache.home, Cache: p.cache.shared, Dir: s.dir, Runtime: base.Driver.Runtime, Name: Hostname, MachineID: MachineID,
		})
	}
	if err != nil {
		p.log.Warn("could not fill the pool", "error", err)
		p.discard(s)
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spares = append(p.spares, s)
	return true
}

func (p *Pool) dismiss(unwanted func(*spare) bool) {
	var going []*spare
	p.mu.Lock()
	p.spares = slices.DeleteFunc(p.spares, func(s *spare) bool {
		goes := unwanted(s)
		if goes {
			going = append(going, s)
		}
		return goes
	})
	p.mu.Unlock()
	for _, s := range going {
		p.discard(s)
	}
}

func (p *Pool) discard(s *spare) {
	if s.Spare != nil {
		s.Dismiss()
	}
	if err := p.cache.machines.Delete(string(s.dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		p.log.Warn("could not delete a spare guest", "error", err)
	}
}

// Drain ends the spares, and forgets the demand.
func (p *Pool) Drain() {
	p.filling.Lock()
	defer p.filling.Unlock()
	p.mu.Lock()
	p.demand = nil
	p.mu.Unlock()
	p.dismiss(func(*spare) bool { return true })
	p.sweep(false)
}

// Recover deletes the spares of the last daemon.
func (p *Pool) Recover() { p.sweep(true) }

// sweep removes the links that killed supervisors have left, and with all the directories too.
func (p *Pool) sweep(all bool) {
	entries, _ := os.ReadDir(p.cache.home.Pool())
	for _, e := range entries {
		dir := p.cache.home.Spare(e.Name())
		if e.Type() != fs.ModeSymlink {
			if all {
				p.discard(&spare{dir: dir})
			}
		} else if running, err := supervisorapi.Running(dir); err == nil && !running {
			_ = os.Remove(string(dir)) // its supervisor may just have
		}
	}
}
