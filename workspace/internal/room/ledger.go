// Package room admits work to the host. Every start, clone and capture first claims the memory
// and the disk that it will fill, so that work which is under way is not promised the same room twice.
//
// Only what is loaded or copied is claimed, and only until the host's own figures show it. What a
// guest may come to use later is not, so the sizes of workspaces can add up to more than the host has.
package room

import (
	"context"
	"fmt"
	"sync"
	"time"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
)

const (
	// No claim may leave the host with less than these.
	spareMemory = 128 * units.MiB
	spareDisk   = 32 * units.MiB

	// patience is how long a claim waits for those before it, which may have been too high.
	patience = 30 * time.Second
)

// A Need is what some work takes from the host.
type Need struct {
	Memory, Disk int64
	// Mapped is files that guests share in the host's cache. They must fit, but the host goes on counting them as available.
	Mapped int64
	// Perhaps is further disk that the work may turn out to need. It is claimed as far as there is room.
	Perhaps int64
}

// Times is the need of n guests from one capture.
func (n Need) Times(count int) Need {
	return Need{n.Memory * int64(count), n.Disk * int64(count), n.Mapped, n.Perhaps * int64(count)}
}

// Plus is the need of two steps together.
func (n Need) Plus(other Need) Need {
	return Need{n.Memory + other.Memory, n.Disk + other.Disk, n.Mapped + other.Mapped, n.Perhaps + other.Perhaps}
}

// A Ledger has the claims of one state directory.
type Ledger struct {
	// Free measures the host.
	Free func() (memory, disk int64, err error)
	// Reclaim, unless it is nil, deletes what may go, if that leaves so many bytes of the disk free.
	Reclaim func(ctx context.Context, bytes int64)

	home    layout.Home
	drivers func(name string) (driver.Driver, error)

	mu           sync.Mutex
	memory, disk int64 // the sums of the claims
}

// NewLedger takes the function that finds a driver.
func NewLedger(home layout.Home, drivers func(name string) (driver.Driver, error)) *Ledger {
	return &Ledger{home: home, drivers: drivers, Free: func() (memory, disk int64, err error) {
		if _, memory, err = host.Memory(); err == nil {
			disk, err = host.FreeDisk(string(home))
		}
		return memory, disk, err
	}}
}

// Unclaimed gives the available memory that no work has been promised.
func (l *Ledger) Unclaimed() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	memory, _, _ := l.Free() // what cannot be measured is not there to be had
	return memory - l.memory
}

// A Claim is room that is promised to some work.
type Claim struct {
	ledger       *Ledger
	memory, disk int64
}

type coverKey struct{}

// Cover gives a context whose claims are taken out of c, as far as that goes.
func (c *Claim) Cover(ctx context.Context) context.Context {
	return context.WithValue(ctx, coverKey{}, c)
}

// Release gives up what is left of the claim.
func (c *Claim) Release() { c.lower(0, 0) }

func (c *Claim) lower(memory, disk int64) {
	l := c.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	memory, disk = min(max(memory, 0), c.memory), min(max(disk, 0), c.disk)
	l.memory, l.disk = l.memory-c.memory+memory, l.disk-c.disk+disk
	c.memory, c.disk = memory, disk
}

// Admit claims room for work, which is named as in "starting api", or refuses it with the figures.
func (l *Ledger) Admit(ctx context.Context, work string, need Need) (*Claim, error) {
	cover, _ := ctx.Value(coverKey{}).(*Claim)
	if need.Memory > 0 {
		if err := fault.At("memory-admitted"); err != nil {
			return nil, problem.New(problem.NoRoom, "%s: %w", work, err)
		}
	}
	if l.Reclaim != nil && cover == nil && need.Disk > 0 {
		// Nothing is deleted for work that is refused anyway.
		if memory, disk, err := l.Free(); err == nil && disk < need.Disk+spareDisk && (balance{need.Memory, need.Mapped + spareMemory, memory, 0}).fitsAlone() {
			l.Reclaim(ctx, need.Disk+spareDisk)
		}
	}
	deadline := time.Now().Add(timeouts.Scale(patience))
	for waited := false; ; waited = true {
		claim, passing, err := l.try(work, need, cover)
		if !passing || time.Now().After(deadline) {
			return claim, err
		}
		if !waited {
			progress.Step(ctx, "Waiting for room on the host")
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// try also says whether a refusal may pass, being due to other claims alone.
func (l *Ledger) try(work string, need Need, cover *Claim) (_ *Claim, passing bool, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cover == nil {
		cover = new(Claim)
	}
	moreMemory, moreDisk := max(need.Memory-cover.memory, 0), max(need.Disk-cover.disk, 0)
	var perhaps int64
	if moreMemory > 0 || moreDisk > 0 || need.Perhaps > 0 {
		// Under the lock, or a claim could be filled and released between the measuring and the sums.
		freeMemory, freeDisk, err := l.Free()
		if err != nil {
			return nil, false, err
		}
		memory := balance{moreMemory, need.Mapped + spareMemory, freeMemory, l.memory}
		disk := balance{moreDisk, spareDisk, freeDisk, l.disk}
		passing = memory.fitsAlone() && disk.fitsAlone()
		if !disk.fitsAlone() || passing && !disk.fits() {
			return nil, passing, problem.New(problem.NoRoom, "%s needs %s of disk space, and %s has %s free%s", work, disk.wanted(), l.home, units.FormatSize(freeDisk), disk.promised()).
				Next("free some space; `sbx df` shows what sbx holds")
		}
		if !memory.fits() {
			return nil, passing, problem.New(problem.NoRoom, "%s needs %s of memory, and the host has %s available%s", work, memory.wanted(), units.FormatSize(freeMemory), memory.promised()).
				Next("pause another workspace with `sbx pause NAME`")
		}
		perhaps = min(need.Perhaps, max(freeDisk-l.disk-moreDisk, 0))
	}
	cover.memory, cover.disk = cover.memory-(need.Memory-moreMemory), cover.disk-(need.Disk-moreDisk)
	l.memory, l.disk = l.memory+moreMemory, l.disk+moreDisk+perhaps
	return &Claim{l, need.Memory, need.Disk + perhaps}, false, nil
}

// A balance sets a need for memory or for disk against what there is.
type balance struct{ need, besides, free, claimed int64 }

func (b balance) fitsAlone() bool { return b.need == 0 || b.need+b.besides <= b.free }
func (b balance) fits() bool      { return b.need == 0 || b.need+b.besides <= b.free-b.claimed }
func (b balance) wanted() string  { return units.FormatSize(b.need + b.besides) }

func (b balance) promised() string {
	if !b.fitsAlone() {
		return ""
	}
	return fmt.Sprintf(", of which %s is promised to other work", units.FormatSize(min(b.claimed, b.free)))
}
