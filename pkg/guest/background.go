package guest

import (
	"encoding/json"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

// maxBackground bounds the commands that are remembered. One that has ended makes way for a new one.
const maxBackground = 64

// background holds the commands that belong to no session. Being in the
// agent's memory, they go wherever the guest's processes go.
type background struct {
	mu     sync.Mutex
	jobs   []*job
	lastID int
}

type job struct {
	*process
	output *backlog
	about  api.Process

	timedOut atomic.Bool
}

// serveBackground serves a command whose program is [agentproto.ProgramProcess].
func (c *connection) serveBackground(request ssh.NewChannel, asked agentproto.Command) {
	var call agentproto.ProcessCall
	if len(asked.Argv) < 2 || json.Unmarshal([]byte(asked.Argv[1]), &call) != nil {
		refuse(request, problem.New(problem.Invalid, "%s is for sbx's own use", agentproto.ProgramProcess))
		return
	}
	asked.Argv = asked.Argv[2:]
	b := &c.agent.background
	var answer any
	var j *job
	var err error
	switch call.Op {
	case agentproto.ProcessList:
		answer = b.list()
	case agentproto.ProcessStart:
		if j, err = b.start(c.agent, asked, call); err == nil {
			answer = j.describe()
		}
	case agentproto.ProcessSignal:
		if j, err = b.find(call.ID); err == nil {
			answer, err = j.describe(), j.signal(call.Signal)
		}
	default:
		j, err = b.find(call.ID)
	}
	if err != nil {
		refuse(request, err)
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	s := &session{conn: c, channel: channel}
	if answer == nil {
		s.process = j.process
		s.follow(j, requests)
		return
	}
	go ssh.DiscardRequests(requests)
	_ = json.NewEncoder(channel).Encode(answer)
	s.sendStatus(0)
	channel.Close()
}

func (b *background) start(a *agent, asked agentproto.Command, call agentproto.ProcessCall) (*job, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.jobs) == maxBackground {
		oldest := slices.IndexFunc(b.jobs, func(j *job) bool { return !j.running() })
		if oldest < 0 {
			return nil, problem.New(problem.Conflict, "the workspace runs %d background commands already", maxBackground).
				Next("end one with POST /v1/workspaces/NAME/processes/ID/signal")
		}
		b.jobs = slices.Delete(b.jobs, oldest, oldest+1)
	}
	cmd, err := a.commandFor(asked)
	if err != nil {
		return nil, err
	}
	p, err := cmd.start(a.children)
	if err != nil {
		return nil, err
	}
	b.lastID++
	j := &job{process: p, output: newBacklog(), about: api.Process{
		ID: b.lastID, PID: p.pid, Argv: abridged(cmd.argv), User: cmd.user.name, StartedAt: time.Now().UTC(),
	}}
	if !call.OpenStdin && !p.onTerminal {
		p.stdin.Close()
	}
	spawn(j.collect)
	if call.TimeoutMS > 0 {
		spawn(func() { j.endAfter(time.Duration(call.TimeoutMS) * time.Millisecond) })
	}
	b.jobs = append(b.jobs, j)
	return j, nil
}

// abridged keeps a list of commands within what a supervisor reads.
func abridged(argv []string) (kept []string) {
	room := 1 << 10
	for _, arg := range argv {
		if room -= len(arg) + 1; room < 0 {
			return append(kept, "…")
		}
		kept = append(kept, arg)
	}
	return kept
}

func (b *background) list() []api.Process {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := []api.Process{}
	for _, j := range b.jobs {
		list = append(list, j.describe())
	}
	return list
}

func (b *background) find(id int) (*job, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if at := slices.IndexFunc(b.jobs, func(j *job) bool { return j.about.ID == id }); at >= 0 {
		return b.jobs[at], nil
	}
	return nil, problem.New(problem.NotFound, "the workspace has no background command %d", id).
		Next("GET /v1/workspaces/NAME/processes lists them; a stop or a crash ends them all")
}

func (j *job) describe() api.Process {
	about := j.about
	if about.DroppedBytes = j.output.droppedBytes(); !j.running() {
		status := j.outcome()
		about.Exit = &api.Exit{Code: status.ExitStatus(), TimedOut: j.timedOut.Load()}
		if status.Signaled() {
			about.Exit.Code = 128 + int(status.Signal())
		}
	}
	return about
}

func (j *job) outcome() syscall.WaitStatus {
	if j.timedOut.Load() {
		return 124 << 8
	}
	return j.status
}

func (j *job) signal(name string) error {
	number := unix.SignalNum("SIG" + name)
	if number == 0 {
		return problem.New(problem.Invalid, "no signal is named %.40q", name).Next("use a name such as INT, TERM or KILL")
	}
	j.signalGroup(number)
	return nil
}

func (j *job) endAfter(limit time.Duration) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		select {
		case <-j.exited:
			return
		case <-time.After(limit):
		}
		j.timedOut.Store(true)
		j.signalGroup(signal)
		limit = 2 * time.Second
	}
}

func (j *job) collect() {
	delivering, draining := j.pump(j.output.writer(false), j.output.writer(true), true)
	delivering.Wait()
	<-j.exited
	j.output.end()
	draining.Wait()
	j.closeStreams()
}

// follow sends a job's output from the oldest that is kept. The job outlives the channel, and so does its input.
func (s *session) follow(j *job, requests <-chan *ssh.Request) {
	gone := make(chan struct{})
	defer close(gone)
	spawn(func() {
		_, _ = io.Copy(j.stdin, s.channel)
		_, _ = io.Copy(io.Discard, s.channel) // its input may be closed
	})
	spawn(func() {
		defer s.channel.Close()
		if j.output.replay(s.channel, s.channel.Stderr(), gone) {
			s.sendStatus(j.outcome())
		}
	})
	for request := range requests {
		_ = request.Reply(s.handle(request), nil)
	}
}
