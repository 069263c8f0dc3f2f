package guest

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

const (
	// The wait before a restart doubles from the first to the last, as Docker's does.
	firstRestartDelay = 100 * time.Millisecond
	lastRestartDelay  = time.Minute
	// steadyRun is how long a service must have run for its exit to start the count of crashes afresh.
	steadyRun = 10 * time.Second
	// maxCrashes is when those who wait for a service give up. It is restarted all the same.
	maxCrashes = 7
)

// supervise is a service's life from a start until it is over for good.
func (k *services) supervise(ctx context.Context, s *service) {
	var exit *api.Exit
	err := k.awaitDependencies(ctx, s)
	if err == nil && ctx.Err() == nil {
		exit, err = k.keepRunning(ctx, s)
	}
	k.update(s, func(st *serviceStatus) {
		*st = serviceStatus{state: api.ServiceExited, exit: exit, restarts: st.restarts}
		if ctx.Err() != nil {
			st.state = api.ServiceStopped
		} else if err != nil {
			st.state, st.problem = api.ServiceFailed, err.Error()
		}
		if trouble := st.trouble(); trouble != "" {
			log.Printf("the service %s %s", s.Name, trouble)
		}
	})
}

func (k *services) awaitDependencies(ctx context.Context, s *service) (err error) {
	for _, d := range s.DependsOn {
		needed := k.find(d.Service)
		k.await(ctx, func(now map[*service]serviceStatus) bool {
			met, obstacle := now[needed].meets(d.Condition)
			if obstacle != "" && !d.Optional {
				err = fmt.Errorf("it depends on %s, which %s", d.Service, obstacle)
			}
			return met || obstacle != ""
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// meets gives an obstacle if waiting is of no use.
func (st serviceStatus) meets(condition string) (met bool, obstacle string) {
	switch {
	case condition == agentproto.ConditionHealthy && st.health == api.Healthy,
		condition == agentproto.ConditionCompleted && st.completed(),
		condition == agentproto.ConditionStarted && (st.state == api.ServiceRunning || st.exit != nil && st.state != api.ServiceStopped):
		return true, ""
	case st.state == api.ServiceStopped:
		return false, "is stopped"
	case st.completed():
		return false, "has exited"
	case condition == agentproto.ConditionHealthy && st.state == api.ServiceRunning && st.health == "":
		return false, "has no health check"
	}
	return false, st.trouble()
}

// trouble goes after the service's name in a sentence. It is empty if all is well so far.
func (st serviceStatus) trouble() string {
	switch {
	case st.state == api.ServiceFailed:
		return "cannot start: " + st.problem
	case st.state == api.ServiceExited && st.exit.Code != 0:
		return fmt.Sprintf("exited with code %d", st.exit.Code)
	case st.state == api.ServiceRestarting && st.crashes >= maxCrashes:
		return fmt.Sprintf("keeps exiting with code %d, and is being restarted", st.exit.Code)
	case st.health == api.Unhealthy:
		return "is unhealthy: " + st.problem
	}
	return ""
}

// keepRunning follows the restart policy.
func (k *services) keepRunning(ctx context.Context, s *service) (*api.Exit, error) {
	if err := k.room.prepare(k, s); err != nil {
		return nil, err
	}
	unpublish, err := publish(s.Service)
	if err != nil {
		return nil, err
	}
	defer unpublish()
	for restarts, crashes := 0, 0; ; restarts++ {
		began := time.Now()
		exit, wasReady, err := k.runOnce(ctx, s)
		wanted := s.Restart == agentproto.RestartAlways || s.Restart == agentproto.RestartOnFailure && exit != nil && exit.Code != 0
		if err != nil || ctx.Err() != nil || !wanted || s.MaxRestarts > 0 && restarts == s.MaxRestarts {
			return exit, err
		}
		if crashes++; wasReady && time.Since(began) > steadyRun {
			crashes = 1
		}
		k.update(s, func(st *serviceStatus) {
			*st = serviceStatus{state: api.ServiceRestarting, exit: exit, restarts: restarts + 1, crashes: crashes}
		})
		if !sleep(ctx, min(firstRestartDelay<<min(crashes-1, 10), lastRestartDelay)) {
			return exit, nil
		}
	}
}

// sleep reports whether the time has passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// runOnce returns when the service's process has exited, by itself or because ctx has ended.
func (k *services) runOnce(ctx context.Context, s *service) (_ *api.Exit, wasReady bool, _ error) {
	// The workspace itself runs whether or not its service has a command.
	p := &process{child: &child{}}
	if len(s.Argv) > 0 {
		var err error
		if p, err = k.launch(s); err != nil {
			return nil, false, err
		}
		if !s.OpenStdin && !p.onTerminal {
			p.stdin.Close()
		}
		delivering, draining := p.pump(s.log, s.log, true)
		defer spawn(func() {
			draining.Wait()
			p.closeStreams()
		})
		defer delivering.Wait()
	}
	k.update(s, func(st *serviceStatus) {
		if st.state, st.pid, st.exit = api.ServiceRunning, p.pid, nil; s.HealthCheck != nil {
			st.health = api.HealthStarting
		}
	})
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { k.watch(watching, s) })
	select {
	case <-p.exited:
	case <-ctx.Done():
		if p.pid != 0 {
			s.end(p)
		}
	}
	stopWatching()
	watcher.Wait()
	k.update(s, func(st *serviceStatus) { st.pid, wasReady = 0, st.ready })
	return &api.Exit{Code: shellCode(p.status)}, wasReady, nil
}

// end signals only the first process, which may have to stop its children in some order.
func (s *service) end(p *process) {
	signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(s.StopSignal), "SIG"))
	if number, err := strconv.Atoi(s.StopSignal); err == nil {
		signal = syscall.Signal(number)
	}
	signal = cmp.Or(signal, syscall.SIGTERM)
	if s.Root == "" {
		p.signalGroup(signal) // no namespace ends with it
	} else if p.running() {
		_ = syscall.Kill(p.pid, signal)
	}
	select {
	case <-p.exited:
	case <-time.After(s.StopGrace):
		p.signalGroup(syscall.SIGKILL)
		<-p.exited
	}
}

// shellCode is 128+N for a signal.
func shellCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
