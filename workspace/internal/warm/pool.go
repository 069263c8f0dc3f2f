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
	// memoryShare keeps the spares of a large capture from crowding out work: each may take this part of what is available.
	memoryShare = 8
)

// A Pool keeps a few guests ready for the creates that are to come.
//
// No user's code runs in one: it is either restored from a base that starts nothing, or stays frozen.
// The pool follows demand: it keeps spares of each source that has been asked for
// twice, until that has not been asked for in a while.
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
	source Source
	dir    layout.Workspace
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

// Take notes the demand for a source. If it has a spare, it moves that one's machine and lock into the
// reserved directory dir, and the caller assigns it. Otherwise it gives nil, and dir is as it was.
func (p *Pool) Take(source Source, dir layout.Workspace) (*supervisorapi.Spare, error) {
	if source.key == "" {
		return nil, nil
	}
	s := p.pop(source)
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

func (p *Pool) pop(source Source) *spare {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.demand.note(source, time.Now())
	select {
	case p.asked <- struct{}{}:
	default:
	}
	at := slices.IndexFunc(p.spares, func(s *spare) bool { return s.source.key == source.key })
	if at < 0 {
		return nil
	}
	s := p.spares[at]
	p.spares = slices.Delete(p.spares, at, at+1)
	return s
}

// Keep holds size spares of each wanted source until ctx ends, and then empties the pool.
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
		for passedOver := map[string]bool{}; size > 0 && ctx.Err() == nil && p.addOne(ctx, size, passedOver); {
		}
	}
}

// plan dismisses the spares that are not wanted, and gives the source that lacks the most, of those that are not passed over.
func (p *Pool) plan(size int, passedOver map[string]bool) (next request, lacking int) {
	p.mu.Lock()
	wanted := p.demand.wanted(time.Now())
	p.mu.Unlock()
	places := map[string]int{}
	for _, r := range wanted {
		places[r.key] = min(size, maxSpares/len(wanted))
	}
	p.dismiss(func(s *spare) bool {
		places[s.source.key]--
		return places[s.source.key] < 0
	})
	for _, r := range wanted {
		if places[r.key] > lacking && !passedOver[r.key] {
			next, lacking = r, places[r.key]
		}
	}
	return next, lacking
}

// addOne reports whether more may be added. A source that fails is passed over, so that the others are still served.
func (p *Pool) addOne(ctx context.Context, size int, passedOver map[string]bool) bool {
	p.filling.Lock()
	defer p.filling.Unlock()
	next, lacking := p.plan(size, passedOver)
	available := p.room.Unclaimed()
	if lacking == 0 || available < spareMemory {
		return false
	}
	// A clone that copies a user's disk could also cost a removed workspace its place.
	if next.lived != "" && (p.room.ToStart(next.lived).Memory > available/memoryShare || p.room.ToClone(next.lived).Disk > 0) {
		passedOver[next.key] = true
		return true
	}
	s := &spare{source: next.Source, dir: p.cache.home.Spare(rand.Text()[:12])}
	if err := p.launch(ctx, s); err != nil {
		p.log.Warn("could not fill the pool", "error", err)
		p.discard(s)
		passedOver[next.key] = true
		return true
	}
	p.mu.Lock()
	p.spares = append(p.spares, s)
	p.mu.Unlock()
	p.DismissOrphans() // Its capture may have been replaced before the clone, or removed since.
	return true
}

func (p *Pool) launch(ctx context.Context, s *spare) error {
	if err := os.Mkdir(string(s.dir), 0o700); err != nil {
		return err
	}
	if err := s.source.clone(ctx, s.dir.Machine()); err != nil {
		return err
	}
	claim, err := p.room.Admit(ctx, "a spare guest", p.room.ToStart(s.dir.Machine()))
	if err != nil {
		return err
	}
	defer claim.Release()
	s.Spare, err = supervisorapi.LaunchSpare(ctx, supervisorapi.Config{
		Home: p.cache.home, Cache: p.cache.shared, Dir: s.dir, Runtime: s.source.runtime, Name: Hostname, MachineID: MachineID, Frozen: s.source.lived != "",
	})
	return err
}

// DismissOrphans ends the spares of captures that are gone, which would hold on to their space.
func (p *Pool) DismissOrphans() { p.dismiss(func(s *spare) bool { return s.source.gone() }) }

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
