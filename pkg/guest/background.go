package guest

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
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

const (
	// maxBackground bounds the commands that are remembered. One that has ended makes way for a new one.
	maxBackground = 64
	// maxFollowed bounds those that were started with a follower, which stand in for ordinary commands.
	maxFollowed = 256
)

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
	shared *sharedTerminal // nil unless it is a named session
	asked  agentproto.Command
	// followed is set if it was started with a follower. It is forgotten once one has been told of its end.
	followed bool
	// typing is held for each write to its input.
	typing chan struct{}

	timedOut atomic.Bool
}

// serveBackground serves a command whose program is [agentproto.ProgramProcess] or [agentproto.ProgramJobs].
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
		answer = b.list(call.Full)
	case agentproto.ProcessStart:
		if j, err = b.start(c.agent, asked, call); err == nil {
			answer = j.describe()
		}
	case agentproto.ProcessSignal:
		if j, err = b.find(call.ID); err == nil {
			answer, err = j.describe(), j.signal(call.Signal)
		}
	case agentproto.ProcessAttach:
		j, err = b.find(call.ID)
	case agentproto.ProcessRead:
		if j, err = b.find(call.ID); err == nil {
			answer, err = j.read(call.Offset)
		}
	case agentproto.ProcessKill:
		if j, err = b.find(call.ID); err == nil {
			err = j.kill()
			if answer = j.describe(); err == nil && j.shared != nil {
				b.forget(j)
			}
		}
	case agentproto.SessionFind:
		answer = b.describeNamed(call.Session)
	case agentproto.SessionOpen:
		if j, err = b.open(c.agent, asked, call, func(*sharedTerminal) {}); err == nil {
			answer = j.describe()
		}
	case agentproto.SessionJoin:
		c.serveJoin(request, asked, call)
		return
	case agentproto.ProcessRun, agentproto.ProcessFollow:
		c.serveFollow(request, asked, call)
		return
	case agentproto.ProcessFind:
		if j, err = b.lookUp(call.PID, call.Tag); err == nil {
			answer = j.describe()
		}
	case agentproto.ProcessInput:
		c.serveInput(request, call)
		return
	case agentproto.ProcessResize:
		if j, err = b.find(call.ID); err == nil {
			answer, err = j.describe(), j.setSize(asked.TTY)
		}
	default:
		err = problem.New(problem.Conflict, "the workspace's agent is too old for this").Next("stop the workspace and start it again")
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
	j, err := b.add(a, asked, call)
	if err == nil {
		spawn(func() { j.collect(&a.activity) })
	}
	return j, err
}

// add needs the lock. It starts a job, whose output the caller must have collected.
func (b *background) add(a *agent, asked agentproto.Command, call agentproto.ProcessCall) (*job, error) {
	followed := call.Op == agentproto.ProcessRun
	if err := b.makeRoom(followed); err != nil {
		return nil, err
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
	j := &job{process: p, output: newBacklog(), asked: asked, followed: followed, typing: make(chan struct{}, 1), about: api.Process{
		ID: b.lastID, PID: p.pid, Argv: abridged(cmd.argv), User: cmd.user.name, StartedAt: time.Now().UTC(), Tag: call.Tag, Terminal: p.onTerminal,
	}}
	if !call.OpenStdin && !p.onTerminal {
		p.stdin.Close()
	}
	if call.TimeoutMS > 0 {
		spawn(func() { j.endAfter(time.Duration(call.TimeoutMS) * time.Millisecond) })
	}
	b.jobs = append(b.jobs, j)
	return j, nil
}

// makeRoom needs the lock.
func (b *background) makeRoom(followed bool) error {
	if len(b.jobs) < maxBackground {
		return nil
	}
	if oldest := slices.IndexFunc(b.jobs, func(j *job) bool { return !j.running() }); oldest >= 0 {
		b.jobs = slices.Delete(b.jobs, oldest, oldest+1)
	}
	limit, alike := maxBackground, 0
	if followed {
		limit = maxFollowed
	}
	for _, j := range b.jobs {
		if j.followed == followed && j.running() {
			alike++
		}
	}
	if alike >= limit {
		return problem.New(problem.Conflict, "the workspace runs %d background commands already", limit).
			Next("`sbx ps NAME` lists them, and `sbx kill NAME ID` ends one")
	}
	return nil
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

func (b *background) list(full bool) []api.Process {
	b.mu.Lock()
	jobs := slices.Clone(b.jobs)
	b.mu.Unlock() // A process that waits for a disk can hold up the reading of /proc.
	list := []api.Process{}
	for _, j := range jobs {
		about := j.describe()
		if full {
			about.Argv, about.Workdir, about.Env = j.asked.Argv, j.asked.Workdir, map[string]string{}
			for _, entry := range j.asked.Env {
				name, value, _ := strings.Cut(entry, "=")
				about.Env[name] = value
			}
		}
		list = append(list, about)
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
		Next("`sbx ps NAME` lists them; a stop or a crash ends them all")
}

// lookUp gives the latest that matches, since PIDs and tags are used again.
func (b *background) lookUp(pid int, tag string) (*job, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, j := range slices.Backward(b.jobs) {
		if pid != 0 && j.pid == pid || pid == 0 && tag != "" && j.about.Tag == tag {
			return j, nil
		}
	}
	wanted := fmt.Sprint("PID ", pid)
	if tag != "" {
		wanted = fmt.Sprintf("tag %.40q", tag)
	}
	return nil, problem.New(problem.NotFound, "the workspace has no background command with the %s", wanted).Next("it may have ended")
}

func (j *job) describe() api.Process {
	about := j.about
	if about.DroppedBytes = j.output.droppedBytes(); !j.running() {
		status := j.outcome()
		about.Exit = &api.Exit{Code: shellCode(status), TimedOut: j.timedOut.Load()}
	} else if j.shared != nil {
		about.Clients, about.Foreground = j.shared.countViewers(), j.foreground()
	}
	return about
}

// read gives the output that there is from offset on.
func (j *job) read(offset int64) (api.ProcessOutput, error) {
	pieces, size, ended := j.output.since(offset)
	if offset > size {
		return api.ProcessOutput{}, problem.New(problem.Invalid, "the offset %d is past the %d bytes that job %d has written", offset, size, j.about.ID).
			Next("give 0, or the next_offset of an earlier reply from this workspace")
	}
	read := api.ProcessOutput{Offset: size, NextOffset: size, Output: []api.Output{}}
	for _, p := range pieces {
		stream := "stdout"
		if p.stderr {
			stream = "stderr"
		}
		read.Offset, read.Output = min(read.Offset, p.offset), append(read.Output, api.Output{Stream: stream, Data: p.data})
	}
	if ended {
		read.Exit = j.describe().Exit
	}
	return read, nil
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
	if j.signalGroup(number); number == syscall.SIGKILL {
		// The caller's next command may look for it.
		select {
		case <-j.exited:
		case <-time.After(time.Second):
		}
	}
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

func (j *job) collect(heap *activity) {
	stdout := io.MultiWriter(j.output.writer(false), heap)
	if j.shared != nil {
		stdout = io.MultiWriter(stdout, j.shared)
	}
	delivering, draining := j.pump(stdout, io.MultiWriter(j.output.writer(true), heap), true)
	delivering.Wait()
	<-j.exited
	if j.output.end(); j.shared != nil {
		j.shared.end()
	}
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
		send := func(p piece) error {
			to := io.Writer(s.channel)
			if p.stderr {
				to = s.channel.Stderr()
			}
			_, err := to.Write(p.data)
			return err
		}
		if j.output.replay(0, send, gone) {
			s.sendStatus(j.outcome())
		}
	})
	for request := range requests {
		_ = request.Reply(s.handle(request), nil)
	}
}
