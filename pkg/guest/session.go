package guest

import (
	"io"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/payload"
	"sbx/internal/sys/streams"
)

// exitStatusTimeout is how long the end of the output waits for the exit status.
// Some clients miss a status that follows it.
const exitStatusTimeout = 250 * time.Millisecond

// A session joins a channel to a process.
type session struct {
	conn    *connection
	channel ssh.Channel
	process *process

	// likeSSHD is set for a standard session. Without a terminal, it lasts
	// until its output ends, and its process is not sent SIGHUP.
	likeSSHD bool
}

func (c *connection) serveExec(request ssh.NewChannel) {
	var asked agentproto.Command
	err := c.decode(request, &asked)
	if err == nil && len(asked.Argv) > 0 && (asked.Argv[0] == agentproto.ProgramProcess || asked.Argv[0] == agentproto.ProgramJobs) {
		c.serveBackground(request, asked)
		return
	}
	if err == nil && len(asked.Argv) > 0 && asked.Argv[0] == agentproto.ProgramServices {
		c.serveServices(request, asked)
		return
	}
	if err == nil && len(asked.Argv) > 0 && asked.Argv[0] == agentproto.ProgramFiles {
		c.serveFiles(request, asked)
		return
	}
	var cmd *command
	var p *process
	if err == nil {
		cmd, err = c.agent.commandFor(asked)
	}
	if err == nil {
		p, err = cmd.start(c.agent.children)
	}
	if err != nil {
		refuse(request, err)
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		// The client never learnt of the process.
		p.signalGroup(syscall.SIGHUP)
		p.closeStreams()
		return
	}
	s := &session{conn: c, channel: channel, process: p}
	s.run(requests)
}

func (a *agent) commandFor(asked agentproto.Command) (*command, error) {
	// The service that is the workspace itself is reached as the workspace is.
	if k := a.services.Load(); k != nil {
		if s := k.find(asked.Service); s != nil && s.Root != "" {
			return k.commandIn(s, asked)
		}
	}
	cmd, err := a.newCommand(asked.User, asked.Workdir, asked.Env)
	if err == nil {
		cmd.runAsked(asked)
	}
	return cmd, err
}

func (c *command) runAsked(asked agentproto.Command) {
	switch {
	case len(asked.Argv) == 0:
		c.runLoginShell()
	case asked.Argv[0] == agentproto.ProgramCopy:
		c.runArgv(append(payload.Reexec(agentproto.ProgramCopy), asked.Argv[1:]...))
		c.env = environment{"HOME=" + c.user.home} // the image's LD_PRELOAD is not for our loader
	default:
		c.runArgv(asked.Argv)
	}
	if tty := asked.TTY; tty != nil {
		c.terminal = &terminal{name: tty.Term, size: agentproto.WindowChange{Cols: uint32(tty.Cols), Rows: uint32(tty.Rows)}}
	}
}

// run serves the channel until it closes.
func (s *session) run(requests <-chan *ssh.Request) {
	spawn(s.pumpInput)
	spawn(s.attend)
	for request := range requests {
		_ = request.Reply(s.handle(request), nil)
	}
	switch p := s.process; {
	case !p.running():
	case s.conn.isLost():
		if p.onTerminal {
			spawn(func() { s.conn.agent.hangUpWhenIdle(p) })
		}
	case p.onTerminal || !s.likeSSHD:
		p.hangUp()
	default:
		p.closeStreams()
	}
}

func (s *session) handle(request *ssh.Request) bool {
	switch request.Type {
	case "window-change":
		var size agentproto.WindowChange
		if ssh.Unmarshal(request.Payload, &size) == nil && s.process.onTerminal {
			s.process.resize(size)
			return true
		}
	case "eow@openssh.com":
		// The client's own output has been closed, as in `ssh HOST yes | head`.
		return !s.process.onTerminal && s.process.stdout.Close() == nil
	case "signal":
		var signal agentproto.Signal
		if ssh.Unmarshal(request.Payload, &signal) == nil {
			if number := unix.SignalNum("SIG" + signal.Name); number != 0 {
				s.process.signalGroup(number)
				return true
			}
		}
	}
	return false
}

func (s *session) pumpInput() {
	p := s.process
	if streams.Copy(streams.NewPipe(p.stdin), s.channel) != nil {
		// The process has closed its input. The client must not be left stuck.
		_, _ = io.Copy(io.Discard, s.channel)
	}
	if !p.onTerminal && !s.conn.isLost() {
		p.stdin.Close()
	}
}

// attend delivers the output and then the exit status, and holds the streams
// open for as long as any process writes to them.
func (s *session) attend() {
	p := s.process
	delivering, draining := p.pump(s.channel, s.channel.Stderr(), !s.likeSSHD)
	delivering.Wait()
	sendEOF := sync.OnceFunc(func() { _ = s.channel.CloseWrite() })
	select {
	case <-p.exited:
	case <-time.After(exitStatusTimeout):
		sendEOF()
		<-p.exited
	}
	s.sendStatus(p.status)
	sendEOF()
	s.channel.Close()
	if !p.onTerminal && !s.conn.isLost() {
		p.stdin.Close() // pumpInput may be stuck writing to it
	}
	draining.Wait()
	p.closeStreams()
}

func (s *session) sendStatus(status syscall.WaitStatus) {
	if !status.Signaled() {
		_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(agentproto.ExitStatus{Code: uint32(status.ExitStatus())}))
		return
	}
	name := strings.TrimPrefix(unix.SignalName(status.Signal()), "SIG")
	if name == "" {
		name = strconv.Itoa(int(status.Signal()))
	}
	_, _ = s.channel.SendRequest("exit-signal", false, ssh.Marshal(agentproto.ExitSignal{Name: name, CoreDumped: status.CoreDump()}))
}
