// Package supervisor is the process that owns one running workspace: its
// runtime, its network, and the sessions into it. It outlives the daemon that
// launched it, and serves the requests of package supervisorapi.
package supervisor

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log/slog"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/audit"
	"sbx/internal/state/machine"
	"sbx/internal/state/meter"
	"sbx/internal/sys/lock"
	"sbx/internal/sys/logfile"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/driver"
	"sbx/workspace/internal/netproc"
	"sbx/workspace/internal/supervisorapi"
)

type supervisor struct {
	supervisorapi.Config
	console *logfile.Writer
	log     *slog.Logger
	lock    *os.File
	// alias is the link by which the runtime of a former spare finds Dir.
	alias string

	// machineLock is held by the start and by each operation on the machine. The one
	// that ends the machine keeps it, so nothing is served after that.
	machineLock chan struct{}
	// lentLock gives a session a lock that is held already, in place of machineLock. See [supervisor.lendLock].
	lentLock chan chan struct{}
	// lendings counts their beginnings and ends, so it is odd while the lock is lent.
	lendings atomic.Int64

	// These are set by the start.
	started     atomic.Bool
	record      machine.Record
	key         ed25519.PrivateKey
	machine     driver.Machine
	weigher     driver.Weigher
	network     guestNetwork
	agent       *agent
	policy      netproc.Policy
	guestEvents *audit.Throttle
	metering    atomic.Pointer[meter.Run]

	// ending is canceled, with the reason, when the machine is about to go.
	ending   context.Context
	announce context.CancelCauseFunc
	sessions sync.WaitGroup
	usage    *usage
	git      *gitWatch
	health   health
	// lastSaved is the weight of the guest, but for what it has now.
	lastSaved atomic.Pointer[supervisorapi.Weight]
	// callers are the environments of the requests being served, oldest first. git.mu guards them.
	callers []*[]string
	// renamedTo is set during the pause of a rename. machineLock guards it.
	renamedTo string
	// ended is closed when an operation has ended the machine and replied.
	ended chan struct{}
}

// Main runs a supervisor that the daemon launched, and returns its exit code.
func Main() int {
	syscall.CloseOnExec(supervisorapi.LockFD)
	collectLater()
	_ = os.WriteFile("/proc/self/comm", []byte("sbx"), 0) // or ps would say "exe"
	conn, err := unixsock.Adopt(os.NewFile(supervisorapi.LaunchFD, "launch"))
	if err != nil {
		fmt.Fprintln(os.Stderr, "sbx: only the daemon starts a supervisor")
		return 2
	}
	launch := supervisorapi.NewChannel(conn)
	s := &supervisor{lock: os.NewFile(supervisorapi.LockFD, "lock"), machineLock: make(chan struct{}, 1), lentLock: make(chan chan struct{}), ended: make(chan struct{})}
	if err := launch.Receive(&s.Config); err != nil {
		return 1
	}
	s.console = logfile.New(s.Dir.ConsoleLog())
	s.log = slog.New(slog.NewTextHandler(s.console, nil))
	s.ending, s.announce = context.WithCancelCause(context.Background())
	s.usage = newUsage()
	s.git = newGitWatch()
	defer s.close()

	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	s.machineLock <- struct{}{}
	err = s.launchNetwork()
	switch ctx := s.reporting(context.Background(), launch); {
	case err != nil:
	case s.Frozen:
		err = s.startFrozenSpare(ctx, launch)
	case s.Spare:
		err = s.startSpare(ctx, launch)
	default:
		if err = s.listen(); err == nil {
			err = s.start(ctx)
		}
	}
	s.started.Store(err == nil)
	launch.Finish(err)
	launch.Close()
	if err != nil {
		s.log.Error("could not start", "error", err)
		return 1
	}
	<-s.machineLock
	go s.keepTimers()
	s.watch(terminated)
	return 0
}

// collectLater turns the garbage collector on once the start is likely to be
// over. Each collection would take as long as the rest of the supervisor's part in it.
func collectLater() {
	os.Unsetenv("GOGC")
	debug.SetMemoryLimit(64 << 20)
	time.AfterFunc(2*time.Second, func() {
		debug.SetGCPercent(100)
		debug.SetMemoryLimit(math.MaxInt64)
		debug.FreeOSMemory()
	})
}

// reporting sends the context's notices to the log and to c.
func (s *supervisor) reporting(ctx context.Context, c *supervisorapi.Channel) context.Context {
	return progress.With(ctx, func(e progress.Event) {
		if e.Notice != "" {
			s.log.Warn(e.Notice)
			_ = c.Send(supervisorapi.Reply{Notice: e.Notice}) // the log has it
		}
	})
}

// watch returns when the machine is gone.
func (s *supervisor) watch(terminated <-chan os.Signal) {
	tick := time.NewTicker(5 * time.Second)
	defer tick.Stop()
	for last, cutOff := time.Now(), s.network.Done(); ; {
		select {
		case <-cutOff:
			// The next use resumes the guest, with a new network.
			cutOff = nil
			s.log.Error("the network's process has ended, so the guest is paused")
			go s.operate(context.Background(), s.pauseOrStop, func(error) {})
		case <-s.machine.Done():
			select {
			case <-s.ended:
			case s.machineLock <- struct{}{}:
				s.log.Warn("the guest has powered off or crashed")
				s.auditEnd("crashed")
			}
			return
		case <-terminated:
			// The host is shutting down, most likely. That is no reason to lose the processes.
			s.health.process().Continue()
			// There may be time for no more than this, so it does not wait behind an operation or the look at git.
			go s.sync(s.ending) //nolint:errcheck // the pause does it again, and reports a failure
			go s.operate(context.Background(), s.pauseOrStop, func(error) {})
		case now := <-tick.C:
			// Its files were deleted under it.
			if !lock.Linked(s.lock) {
				return
			}
			// The monotonic clock stands still while the host sleeps, and so does the guest's.
			if (now.Round(0).Sub(last.Round(0)) - now.Sub(last)).Abs() > time.Second {
				go s.agent.setClock(s.ending) //nolint:errcheck // the next handshake sets it too
			}
			last = now
			s.reviveForwards()
			go s.followCeiling() //nolint:errcheck // a failure ends the network, which is seen above
		}
	}
}

func (s *supervisor) close() {
	s.announce(problem.New(problem.Unavailable, "%s has powered off or crashed", s.Name).Next("`sbx logs %s` may say why", s.Name))
	if s.machine != nil {
		s.machine.Kill()
	}
	s.metered((*meter.Run).End)
	defer s.metered((*meter.Run).Close)
	if s.network != nil {
		s.network.Close()
	}
	// Sessions tell their clients why they end, unless a client is not reading.
	told := make(chan struct{})
	go func() {
		s.sessions.Wait()
		close(told)
	}()
	select {
	case <-told:
	case <-time.After(time.Second):
	}
	if s.alias != "" {
		_ = os.Remove(s.alias) // or the daemon will
	}
	if lock.Linked(s.lock) {
		if err := machine.Tidy(s.Dir); err != nil {
			s.log.Warn("could not tidy up", "error", err)
		}
	}
}
