package guest

import (
	"cmp"
	"slices"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
	"sbx/pkg/guest/internal/procfs"
)

// sessionVariable holds a named session's name in its environment.
const sessionVariable = "SBX_SESSION"

// serveJoin shows a named session on the channel.
func (c *connection) serveJoin(request ssh.NewChannel, asked agentproto.Command, call agentproto.ProcessCall) {
	b := &c.agent.background
	var size agentproto.WindowChange
	if asked.TTY != nil {
		size.Cols, size.Rows = uint32(asked.TTY.Cols), uint32(asked.TTY.Rows)
	}
	// The viewer is there before the first output, so that it is asked what a new shell wants to know.
	var v *viewer
	j, err := b.open(c.agent, asked, call, func(t *sharedTerminal) { v = t.join(size) })
	if err != nil {
		refuse(request, err)
		return
	}
	defer j.shared.leave(v)
	if channel, requests, err := request.Accept(); err == nil {
		s := &session{conn: c, channel: channel, process: j.process}
		s.show(j, v, requests, func() { b.forget(j) })
	}
}

// open gives the named session, which it starts unless it runs. ready is called before any new output is read.
func (b *background) open(a *agent, asked agentproto.Command, call agentproto.ProcessCall, ready func(*sharedTerminal)) (*job, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.named(call.Session)
	if old != nil && old.running() {
		if asked.User != "" {
			if u, err := lookupAccount(asked.User); err != nil || u.name != old.about.User {
				return nil, problem.New(problem.Conflict, "the session %s runs as %s, not as %s", call.Session, old.about.User, asked.User).
					Next("leave the user out to join it, or choose another name for a new one")
			}
		}
		ready(old.shared)
		return old, nil
	}
	asked.TTY = cmp.Or(asked.TTY, &agentproto.TTY{})
	asked.Env = append(asked.Env, sessionVariable+"="+call.Session)
	j, err := b.add(a, asked, call)
	if err != nil {
		return nil, err
	}
	j.about.Session = call.Session
	j.shared = &sharedTerminal{process: j.process, size: agentproto.WindowChange{Cols: uint32(cmp.Or(asked.TTY.Cols, 80)), Rows: uint32(cmp.Or(asked.TTY.Rows, 24))}}
	if old != nil {
		_, _ = j.shared.Write(old.shared.lastWords(old.describe().Exit.Code))
		b.jobs = slices.DeleteFunc(b.jobs, func(other *job) bool { return other == old })
	}
	ready(j.shared)
	spawn(func() { j.collect(&a.activity) })
	return j, nil
}

// named needs the lock. It gives nil if there is no such session.
func (b *background) named(name string) *job {
	if at := slices.IndexFunc(b.jobs, func(j *job) bool { return j.shared != nil && j.about.Session == name }); at >= 0 {
		return b.jobs[at]
	}
	return nil
}

// describeNamed gives nil unless such a session runs.
func (b *background) describeNamed(name string) *api.Process {
	b.mu.Lock()
	j := b.named(name)
	b.mu.Unlock()
	if j != nil && j.running() {
		return new(j.describe())
	}
	return nil
}

func (b *background) forget(j *job) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.jobs = slices.DeleteFunc(b.jobs, func(other *job) bool { return other == j })
}

// foreground gives the command that a session's shell has given the terminal to, if there is one.
func (j *job) foreground() []string {
	members := procfs.Session(j.pid)
	if slices.ContainsFunc(members, func(m procfs.Member) bool { return m.PID == j.pid && m.Foreground }) {
		return nil
	}
	members = slices.DeleteFunc(members, func(m procfs.Member) bool { return !m.Foreground })
	if len(members) == 0 {
		return nil
	}
	return abridged(slices.MinFunc(members, func(a, b procfs.Member) int { return a.PID - b.PID }).Argv)
}
