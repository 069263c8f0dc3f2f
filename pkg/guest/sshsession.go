package guest

import (
	"fmt"
	"net"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/payload"
)

// maxSessionEnv bounds the variables that one session may ask for.
const maxSessionEnv = 256

// sessionSetup is what a standard session has asked for ahead of its program.
type sessionSetup struct {
	env      []string
	terminal *terminal
}

// serveSession serves the "session" channel of RFC 4254.
func (c *connection) serveSession(request ssh.NewChannel) {
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	var setup sessionSetup
	for request := range requests {
		choose := programOf(request)
		if choose == nil {
			_ = request.Reply(c.prepare(&setup, request), nil)
			continue
		}
		_ = request.Reply(true, nil)
		s := &session{conn: c, channel: channel, likeSSHD: true}
		if s.process, err = c.startSession(setup, choose); err == nil {
			s.run(requests)
			return
		}
		// A refusal has no room for the reason.
		go ssh.DiscardRequests(requests)
		fmt.Fprintf(channel.Stderr(), "sbx: %v\r\n", err)
		if hint := describe(err).Hint; hint != "" {
			fmt.Fprintf(channel.Stderr(), "  next: %s\r\n", hint)
		}
		s.sendStatus(255 << 8)
		channel.Close()
		return
	}
}

func (c *connection) prepare(setup *sessionSetup, request *ssh.Request) bool {
	switch request.Type {
	case "env":
		var variable struct{ Name, Value string }
		if ssh.Unmarshal(request.Payload, &variable) == nil && len(setup.env) < maxSessionEnv {
			setup.env = append(setup.env, variable.Name+"="+variable.Value)
			return true
		}
	case "pty-req":
		var pty struct {
			Term                      string
			Cols, Rows, Width, Height uint32
			Modes                     []byte
		}
		if ssh.Unmarshal(request.Payload, &pty) == nil {
			size := agentproto.WindowChange{Cols: pty.Cols, Rows: pty.Rows, Width: pty.Width, Height: pty.Height}
			setup.terminal = &terminal{name: pty.Term, size: size, modes: pty.Modes}
			return true
		}
	case "window-change":
		return setup.terminal != nil && ssh.Unmarshal(request.Payload, &setup.terminal.size) == nil
	case "auth-agent-req@openssh.com":
		return c.forwardAgent() == nil
	}
	return false
}

// programOf is nil unless the request starts a program. The result makes a
// command run it.
func programOf(request *ssh.Request) func(*command) {
	var argument struct{ Text string }
	hasArgument := ssh.Unmarshal(request.Payload, &argument) == nil
	switch {
	case request.Type == "shell":
		return (*command).runLoginShell
	case request.Type == "exec" && hasArgument:
		return func(cmd *command) {
			cmd.program, cmd.argv = cmd.user.shell, []string{path.Base(cmd.user.shell), "-c", argument.Text}
			if isTransfer(argument.Text) {
				cmd.dir = firstDirectory(cmd.user.home)
			}
		}
	case request.Type == "subsystem" && argument.Text == "sftp":
		return func(cmd *command) {
			cmd.runArgv(payload.Reexec(payload.ModeSFTP))
			// The image's LD_PRELOAD is not for our loader, and a terminal
			// would mangle the protocol.
			cmd.dir, cmd.env, cmd.terminal = firstDirectory(cmd.user.home), nil, nil
		}
	}
	return nil
}

// isTransfer recognises the far end of scp, rsync and git. They start at home,
// as sftp does, so that HOST:PATH names the same file for all of them.
func isTransfer(line string) bool {
	words := strings.Fields(line[:min(len(line), 256)])
	if len(words) < 2 {
		return false
	}
	switch path.Base(words[0]) {
	case "scp":
		return slices.Contains(words, "-t") || slices.Contains(words, "-f")
	case "rsync":
		return words[1] == "--server"
	case "git-upload-pack", "git-receive-pack", "git-upload-archive":
		return true
	}
	return false
}

func (c *connection) startSession(setup sessionSetup, choose func(*command)) (*process, error) {
	cmd, err := c.agent.newCommand(c.userName(), "", withKnownLocales(os.DirFS("/"), setup.env))
	if err != nil {
		return nil, err
	}
	client, server := c.RemoteAddr().(*net.TCPAddr), c.LocalAddr().(*net.TCPAddr)
	cmd.env.set(
		fmt.Sprintf("SSH_CLIENT=%s %d %d", client.IP, client.Port, server.Port),
		fmt.Sprintf("SSH_CONNECTION=%s %d %s %d", client.IP, client.Port, server.IP, server.Port),
	)
	if socket := c.agentSocketPath(); socket != "" {
		cmd.env.set("SSH_AUTH_SOCK=" + socket)
	}
	cmd.terminal = setup.terminal
	choose(cmd)
	return cmd.start(c.agent.children)
}
