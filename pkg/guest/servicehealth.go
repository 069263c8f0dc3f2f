package guest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"sbx/internal/base/termtext"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

const (
	// A service with no health check is taken to be ready once it listens, or else after these times.
	listenGrace = 15 * time.Second
	settleTime  = time.Second
	// jobGrace is for one that has neither a port nor a restart policy, and is likely to be a job that ends.
	jobGrace  = 5 * time.Second
	portPoll  = 100 * time.Millisecond
	earlyPoll = time.Second
	// healthyInterval is the least time between checks of a healthy service. Frequent
	// ones would take enough CPU to keep an idle workspace from ever pausing.
	healthyInterval = time.Minute
)

// watch keeps a running service's readiness and health up to date.
func (k *services) watch(ctx context.Context, s *service) {
	if s.HealthCheck != nil {
		k.watchHealth(ctx, s)
		return
	}
	switch {
	case s.Root == "":
		// Its ports are those of servers that a person will start.
	case len(s.Exposed) > 0:
		brief, cancel := context.WithTimeout(ctx, listenGrace)
		defer cancel()
		s.awaitListening(brief)
	case s.Restart == "":
		sleep(ctx, jobGrace)
	default:
		sleep(ctx, settleTime)
	}
	k.update(s, func(st *serviceStatus) { st.ready = ctx.Err() == nil })
}

// awaitListening reports whether the service took a connection before ctx ended.
func (s *service) awaitListening(ctx context.Context) bool {
	for pause := portPoll; s.Address.IsValid() && len(s.Exposed) > 0 && sleep(ctx, pause); pause = min(pause+pause/10, earlyPoll) {
		for _, port := range s.Exposed {
			if conn, err := dialService(ctx, s.Address, port); err == nil {
				conn.Close()
				return true
			}
		}
	}
	return false
}

func dialService(ctx context.Context, address netip.Addr, port uint16) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Timeout: dialTimeout}
	return dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(address, port).String())
}

// watchHealth keeps Docker's timetable, and also looks sooner once the service listens. Looking
// sooner than that would catch the temporary server with which a database's image sets itself up.
func (k *services) watchHealth(ctx context.Context, s *service) {
	check, began := s.HealthCheck, time.Now()
	for failures, health := 0, api.HealthStarting; ; {
		wait := check.Interval
		if health == api.Healthy && failures == 0 {
			wait = max(wait, healthyInterval)
		} else if health == api.HealthStarting && time.Since(began) < check.StartPeriod {
			wait = check.StartInterval
		}
		passed, due := false, time.Now().Add(wait)
		if health == api.HealthStarting {
			passed = k.passesBefore(ctx, s, due)
		}
		var fault string
		if !passed {
			if !sleep(ctx, time.Until(due)) {
				return
			}
			fault = k.probe(ctx, s)
		}
		switch {
		case ctx.Err() != nil:
			return
		case fault == "":
			failures, health = 0, api.Healthy
		case health == api.HealthStarting && time.Since(began) < check.StartPeriod:
		default:
			if failures++; failures >= check.Retries {
				health = api.Unhealthy
			}
		}
		k.update(s, func(st *serviceStatus) {
			st.health, st.problem, st.ready = health, fault, st.ready || health == api.Healthy
		})
	}
}

func (k *services) passesBefore(ctx context.Context, s *service, due time.Time) bool {
	early, cancel := context.WithDeadline(ctx, due)
	defer cancel()
	for listens := s.awaitListening(early); listens; listens = sleep(early, earlyPoll) {
		if k.probe(ctx, s) == "" {
			return true
		}
	}
	return false
}

// probe runs the health check, and says what is wrong.
func (k *services) probe(ctx context.Context, s *service) (fault string) {
	cmd, err := k.commandIn(s, agentproto.Command{Argv: s.HealthCheck.Argv})
	var p *process
	if err == nil {
		p, err = cmd.start(k.agent.children)
	}
	if err != nil {
		return "its health check cannot run: " + err.Error()
	}
	defer p.closeStreams()
	p.stdin.Close()
	output := &lockedClip{Clip: termtext.Clip{Tail: 200}}
	delivering, _ := p.pump(output, output, true)
	limited, cancel := context.WithTimeout(ctx, s.HealthCheck.Timeout)
	defer cancel()
	select {
	case <-p.exited:
	case <-limited.Done():
		p.signalGroup(syscall.SIGKILL)
		return fmt.Sprintf("its health check took longer than %s", s.HealthCheck.Timeout)
	}
	delivering.Wait()
	if code := shellCode(p.status); code != 0 {
		said := strings.Join(strings.Fields(string(output.End())), " ")
		return strings.TrimSuffix(fmt.Sprintf("its health check exited with code %d: %s", code, said), ": ")
	}
	return ""
}

// A lockedClip takes both streams of a process.
type lockedClip struct {
	mu sync.Mutex
	termtext.Clip
}

func (c *lockedClip) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Clip.Write(p)
}
