package guest

import (
	"context"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"sbx/pkg/guest/internal/boot"
)

// shutdownGrace is how long processes get after SIGTERM, and after SIGKILL.
const shutdownGrace = 3 * time.Second

// servicesShutdownGrace is how long the services get before that, to stop in their order and each with its own grace.
const servicesShutdownGrace = time.Minute

// catchSignals keeps a stray signal from ending PID 1. They are caught rather
// than ignored, because commands would inherit the ignoring.
func (a *agent) catchSignals() {
	stray := make(chan os.Signal, 1)
	for _, sig := range []syscall.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGABRT,
		syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGPIPE, syscall.SIGSTKFLT, syscall.SIGSYS,
	} {
		signal.Notify(stray, sig)
	}
	// These are what BusyBox's reboot, halt and poweroff send.
	halt := make(chan os.Signal, 1)
	signal.Notify(halt, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	go func() {
		<-halt
		log.Print("shutting down at the guest's request")
		a.shutdown()
		if a.machine != nil {
			log.Print(boot.Halt())
		}
		os.Exit(0)
	}()
}

func (a *agent) shutdown() {
	a.stopping.Store(true)
	if k := a.services.Load(); k != nil {
		ctx, cancel := context.WithTimeout(context.Background(), servicesShutdownGrace)
		k.stop(ctx, k.all)
		cancel()
	}
	// An interactive shell ignores SIGTERM, and would use up the grace.
	a.children.hangUpTerminals()
	_ = syscall.Kill(-1, syscall.SIGTERM)
	_ = syscall.Kill(-1, syscall.SIGCONT)
	a.awaitChildren()
	_ = syscall.Kill(-1, syscall.SIGKILL)
	a.awaitChildren()
	syscall.Sync()
	if a.machine != nil {
		a.helloMu.Lock()
		defer a.helloMu.Unlock()
		a.machine.Seal(slices.Collect(maps.Values(a.mounted)))
	}
}

func (a *agent) awaitChildren() {
	for deadline := time.Now().Add(shutdownGrace); a.children.reap() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
}
