package patch

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	_ "unsafe" // for go:linkname

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/context"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap"
)

// Systrap decides every 400 µs whether to spin or to sleep between system
// calls. Its own timer for that never stops, and takes 3% of a core for a guest
// that does nothing. This file takes its place with one that stops.

const period = 400 * time.Microsecond

//go:linkname systrapTimer gvisor.dev/gvisor/pkg/sentry/platform/systrap.latencyMonitoring
var systrapTimer sync.Once

//go:linkname spinLimit gvisor.dev/gvisor/pkg/sentry/platform/systrap.fastPathContextLimit
var spinLimit uint32

//go:linkname decider gvisor.dev/gvisor/pkg/sentry/platform/systrap.fastpath
var decider deciderState

// deciderState has the layout of systrap's.
type deciderState struct {
	_        [2][80]uint64
	backoffs [2]int
	_        [4]int
	// stubsSpin makes a guest's thread spin briefly for the answer to a system call.
	stubsSpin padded
	_         [2]padded
	used      [2]padded
	_         [hostarch.CacheLineSize]byte
	decide    func(*deciderState)
}

type padded struct {
	_     [hostarch.CacheLineSize]byte
	value atomic.Uint32
}

// NewPlatform is [systrap.New] for a process that has only one.
func NewPlatform(cpus int) (platform.Platform, error) {
	findBarriers()
	systrapTimer.Do(func() {})
	spinLimit = uint32(2 * runtime.GOMAXPROCS(0))
	inner, err := systrap.New(platform.Options{ApplicationCores: cpus})
	if err != nil {
		return nil, err
	}
	// On two cores, systrap often chooses to spin in the kernel as well, which
	// takes the core that the guest needs. A fixed choice needs no timer either.
	if runtime.NumCPU() == 2 {
		decider.stubsSpin.value.Store(1)
		return inner, nil
	}
	p := &watched{Platform: inner, wake: make(chan struct{}, 1)}
	go p.pace()
	return p, nil
}

// watched notices when guest code is entered.
type watched struct {
	platform.Platform
	entered atomic.Bool
	wake    chan struct{}
}

func (p *watched) pace() {
	for range p.wake {
		time.Sleep(period)
		p.entered.Store(false)
		decider.decide(&decider)
		decider.used[0].value.Store(0)
		decider.used[1].value.Store(0)
	}
}

func (p *watched) NewContext(ctx context.Context) platform.Context {
	return &watchedContext{p.Platform.NewContext(ctx), p}
}

type watchedContext struct {
	platform.Context
	platform *watched
}

func (c *watchedContext) Switch(ctx context.Context, mm platform.MemoryManager, ac *arch.Context64, cpu int32) (*linux.SignalInfo, hostarch.AccessType, error) {
	if p := c.platform; !p.entered.Load() && !p.entered.Swap(true) {
		p.wake <- struct{}{} // There is room: the last one was taken before entered was cleared.
	}
	return c.Context.Switch(ctx, mm, ac, cpu)
}
