package guest

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/logfile"
	"sbx/pkg/api"
)

// shownLines is how much of a failed service's output goes with the news of it.
const shownLines = 12

// serveServices serves a command whose program is [agentproto.ProgramServices].
func (c *connection) serveServices(request ssh.NewChannel, asked agentproto.Command) {
	var call agentproto.ServiceCall
	k := c.agent.services.Load()
	if len(asked.Argv) != 2 || json.Unmarshal([]byte(asked.Argv[1]), &call) != nil || k == nil {
		refuse(request, problem.New(problem.Invalid, "%s is for sbx's own use", agentproto.ProgramServices))
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	ctx, cancel := context.WithCancel(context.Background())
	spawn(func() {
		ssh.DiscardRequests(requests)
		cancel()
	})
	out := json.NewEncoder(channel)
	tell := func(news agentproto.ServiceNews) { _ = out.Encode(news) } // the call goes on without its caller
	switch call.Op {
	case agentproto.ServicesList:
		_ = out.Encode(k.list())
	case agentproto.ServicesLogs:
		for _, s := range k.choose(call.Names, false) {
			s.sendLog(ctx, channel, call.Follow)
		}
	case agentproto.ServicesStop, agentproto.ServicesRestart:
		tell(agentproto.ServiceNews{Step: "Stopping the services"})
		if k.stop(context.Background(), k.choose(call.Names, false)); call.Op == agentproto.ServicesStop {
			break
		}
		fallthrough
	case agentproto.ServicesStart:
		k.bringUp(ctx, call.Names, tell)
	case agentproto.ServicesCheck:
		k.tellTrouble(k.all, tell)
	}
	(&session{channel: channel}).sendStatus(0)
}

func (s *service) sendLog(ctx context.Context, to io.Writer, follow bool) {
	// These fail only if the caller has gone, or root has spoilt the file.
	if follow {
		_ = logfile.Follow(ctx, to, logOf(s.Name))
	} else {
		_ = logfile.Copy(to, logOf(s.Name))
	}
}

// bringUp starts services, and waits until each is ready, has done its job, or is in trouble.
func (k *services) bringUp(ctx context.Context, names []string, tell func(agentproto.ServiceNews)) {
	mountErr := k.room.mountInWorkspace(k)
	chosen := k.choose(names, true)
	// A migration that has run is not run again for the sake of what depends on it.
	k.start(chosen, func(s *service) bool { return len(names) == 0 || slices.Contains(names, s.Name) })
	if mountErr != nil {
		tell(agentproto.ServiceNews{Fatal: true, Trouble: "the workspace's own service cannot start: " + mountErr.Error()})
		return
	}
	k.await(ctx, func(now map[*service]serviceStatus) bool {
		var awaited []string
		for _, s := range chosen {
			if st := now[s]; s.isFatal(st) {
				return true
			} else if s.isStarting(st) {
				awaited = append(awaited, s.Name)
			}
		}
		if len(awaited) > 0 {
			tell(agentproto.ServiceNews{Step: "Starting the services: " + strings.Join(awaited, ", ")})
		}
		return len(awaited) == 0
	})
	k.tellTrouble(chosen, tell)
}

// isStarting passes over the health of the workspace itself, whose check often asks a server that a person has yet to start.
func (s *service) isStarting(st serviceStatus) bool {
	if s.Root == "" {
		return st.state == api.ServiceWaiting
	}
	return !st.over() && st.trouble() == "" && (!st.ready || st.health == api.HealthStarting)
}

// tellTrouble ends with the first failure in the services' order. That is the cause, and those that depend on it only follow.
func (k *services) tellTrouble(chosen []*service, tell func(agentproto.ServiceNews)) {
	last, _ := k.statuses()
	fatal := slices.ContainsFunc(chosen, func(s *service) bool { return s.isFatal(last[s]) })
	for _, s := range chosen {
		st := last[s]
		if st.trouble() == "" {
			continue
		}
		news := agentproto.ServiceNews{Trouble: "the service " + s.Name + " " + st.trouble(), Output: s.lastLines()}
		news.Fatal = s.isFatal(st) || fatal && k.isAwaited(s)
		if tell(news); news.Fatal {
			return
		}
	}
}

// isFatal spares a service that is being restarted, which may lack only what the set-up is about
// to install, and the command of the workspace itself, whose user can mend it there.
func (s *service) isFatal(st serviceStatus) bool {
	return st.state == api.ServiceFailed || s.Root != "" && st.state != api.ServiceRestarting && st.trouble() != ""
}

func (k *services) isAwaited(s *service) bool {
	return slices.ContainsFunc(k.all, func(other *service) bool {
		return slices.ContainsFunc(other.DependsOn, func(d agentproto.Dependency) bool {
			return d.Service == s.Name && d.Condition != agentproto.ConditionStarted
		})
	})
}

func (s *service) lastLines() (lines []string) {
	end := &termtext.Clip{Tail: 8 << 10}
	s.sendLog(context.Background(), end, false)
	for line := range strings.Lines(string(end.End())) {
		if line = strings.TrimRight(line, " \r\n"); line != "" {
			lines = append(lines, s.Name+" | "+line[:min(len(line), 300)])
		}
	}
	return lines[max(len(lines)-shownLines, 0):]
}
