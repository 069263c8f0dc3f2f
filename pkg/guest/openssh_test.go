package guest_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	sshagent "golang.org/x/crypto/ssh/agent"

	"sbx/internal/proto/agentclient"
)

// openSSH is real OpenSSH, set up to reach the agent as the host "box".
type openSSH struct {
	*box
	config string
}

func writeFile(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func listen(t testing.TB, network, address string, serve func(net.Conn)) net.Addr {
	listener, err := net.Listen(network, address)
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr()
}

func (b *box) openSSH() openSSH {
	if _, err := exec.LookPath("ssh"); err != nil {
		b.t.Skip("NOT TESTED: OpenSSH's client is not installed")
	}
	address := listen(b.t, "tcp", "127.0.0.1:0", func(client net.Conn) {
		if agent, err := b.dial(); err == nil {
			go func() {
				_, _ = io.Copy(agent, client)
				agent.Close()
			}()
			_, _ = io.Copy(client, agent)
		}
	})
	key, err := ssh.MarshalPrivateKey(b.key, "")
	check(b.t, err)
	return openSSH{b, writeFile(b.t, "config", fmt.Sprintf(`Host box
HostName 127.0.0.1
Port %d
IdentityFile %s
IdentitiesOnly yes
StrictHostKeyChecking no
UserKnownHostsFile /dev/null
BatchMode yes
LogLevel ERROR
ExitOnForwardFailure yes
`, address.(*net.TCPAddr).Port, writeFile(b.t, "key", string(pem.EncodeToMemory(key)))))}
}

func (o openSSH) command(program string, args ...string) *exec.Cmd {
	return exec.CommandContext(o.ctx, program, append([]string{"-F", o.config}, args...)...)
}

func (o openSSH) output(cmd *exec.Cmd) string {
	o.t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		o.t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (o openSSH) run(program string, args ...string) string {
	o.t.Helper()
	return o.output(o.command(program, args...))
}

// shared makes later commands use one connection.
func (o openSSH) shared(args ...string) {
	config, err := os.OpenFile(o.config, os.O_APPEND|os.O_WRONLY, 0)
	check(o.t, err)
	defer config.Close()
	send(o.t, config, "ControlPath "+filepath.Join(o.t.TempDir(), "c")+"\n")
	master := o.command("ssh", append(args, "-M", "-N", "box")...)
	check(o.t, master.Start())
	go func() { _ = master.Wait() }()
	for o.command("ssh", "-O", "check", "box").Run() != nil {
		check(o.t, o.ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
}

func TestOpenSSHSessions(t *testing.T) {
	o := newBox(t).openSSH()
	o.shared()
	for range 10 {
		for _, tty := range []string{"-T", "-tt"} {
			for _, code := range []int{0, 5} {
				cmd := o.command("ssh", tty, "box", fmt.Sprint("exit ", code))
				_ = cmd.Run()
				equal(t, cmd.ProcessState.ExitCode(), code)
			}
		}
	}
	equal(t, o.run("ssh", "box", "(sleep 0.3; echo late) & echo early"), "early\nlate")

	const report = "echo $PWD $PATH $COLOUR $SIZE"
	const want = "/work /opt/tools:/usr/local/sbin:/usr/bin:/bin red large"
	alone := []string{"-S", "none", "-o", "SetEnv SIZE=large", "-T", "box"}
	equal(t, o.run("ssh", append(alone, report)...), want)
	login := o.command("ssh", alone...)
	login.Stdin = strings.NewReader("shopt -q login_shell && " + report)
	equal(t, o.output(login), want)
}

func TestOpenSSHTransfers(t *testing.T) {
	o := newBox(t).openSSH()
	o.shared()
	rsync := func(from, to string) *exec.Cmd {
		return exec.CommandContext(o.ctx, "rsync", "-a", "-e", "ssh -F "+o.config, from, to)
	}
	for name, transfer := range map[string]func(from, to string) *exec.Cmd{
		"sftp":  func(from, to string) *exec.Cmd { return o.command("scp", "-s", from, to) },
		"scp":   func(from, to string) *exec.Cmd { return o.command("scp", "-O", from, to) },
		"rsync": rsync,
	} {
		if err := transfer("", "").Err; err != nil {
			t.Logf("NOT TESTED: %v", err)
			continue
		}
		for _, content := range []string{"", strings.Repeat("\x00\xff\r\n", 300_000)} {
			file := writeFile(t, "file", content)
			o.output(transfer(file, "box:"+name))
			o.output(transfer("box:"+name, file+".back"))
			back, err := os.ReadFile(file + ".back")
			check(t, err)
			equal(t, string(back) == content, true)
			equal(t, o.sh("stat -c '%U %s' ~/"+name), fmt.Sprint("dev ", len(content)))
		}
		equal(t, transfer("box:absent", t.TempDir()).Run() != nil, true)
		equal(t, transfer(o.config, "box:/etc/forbidden").Run() != nil, true)
	}
}

func TestOpenSSHForwards(t *testing.T) {
	o := newBox(t).openSSH()
	o.shared()
	o.startEcho("", "tcp6", "[::1]:8000")
	stdio := o.command("ssh", "-S", "none", "-W", "localhost:8000", "box")
	stdio.Stdin = strings.NewReader("ping")
	equal(t, o.output(stdio), "echo ping")

	server := listen(t, "tcp", "127.0.0.1:0", func(conn net.Conn) {
		data, _ := io.ReadAll(conn)
		fmt.Fprintf(conn, "echo %s", data)
	}).String()
	port := o.run("ssh", "-O", "forward", "-R", "0:"+server, "box")
	for _, remote := range []struct{ network, address, flag string }{
		{"tcp", "localhost:" + port, "0:" + server},
		{"tcp", "[::1]:9000", "9000:" + server},
		{"unix", "/tmp/back.sock", "/tmp/back.sock:" + server},
	} {
		o.run("ssh", "-O", "forward", "-R", remote.flag, "box")
		conn, err := o.Dial(o.ctx, remote.network, remote.address)
		exchange(t, conn, err)
	}
	equal(t, o.sh("stat -c '%U %a' /tmp/back.sock"), "dev 600")
	o.run("ssh", "-O", "cancel", "-R", "/tmp/back.sock:"+server, "box")
	o.run("ssh", "-O", "cancel", "-R", "9000:"+server, "box")
	o.await("[ ! -e /tmp/back.sock ] && ! : </dev/tcp/127.0.0.1/9000")
	equal(t, o.command("ssh", "-S", "none", "-R", "/etc/forbidden.sock:"+server, "box", "true").Run() != nil, true)

	o.run("ssh", "-O", "exit", "box")
	o.await("! : </dev/tcp/127.0.0.1/" + port)
}

func TestOpenSSHAgent(t *testing.T) {
	o := newBox(t).openSSH()
	keyring := sshagent.NewKeyring()
	check(t, keyring.Add(sshagent.AddedKey{PrivateKey: o.key, Comment: "forwarded"}))
	socket := listen(t, "unix", filepath.Join(t.TempDir(), "a"), func(conn net.Conn) { _ = sshagent.ServeAgent(keyring, conn) })
	t.Setenv("SSH_AUTH_SOCK", socket.String())
	o.shared("-A")

	const list = "ssh-add -l | grep -q forwarded && echo $SSH_AUTH_SOCK"
	inGuest := o.run("ssh", "-A", "box", list)
	equal(t, o.run("ssh", "-A", "box", list), inGuest)
	equal(t, o.sh("export SSH_AUTH_SOCK="+inGuest+"; "+list), inGuest) // between sessions too
	equal(t, o.run("ssh", "-S", "none", "box", "echo $SSH_AUTH_SOCK"), "")
	o.run("ssh", "-O", "exit", "box")
	o.await("[ ! -e " + filepath.Dir(inGuest) + " ]")
}

func TestSessionOfAnotherClient(t *testing.T) {
	b := newBox(t)
	conn, err := b.dial()
	check(t, err)
	sshConn, channels, requests, err := agentclient.Handshake(b.ctx, conn, b.key)
	check(t, err)
	client := ssh.NewClient(sshConn, channels, requests)
	defer client.Close()
	start := func(line string, modes ssh.TerminalModes) (*ssh.Session, io.WriteCloser, io.Reader) {
		session, err := client.NewSession()
		check(t, err)
		if modes != nil {
			check(t, session.RequestPty("vt100", 30, 100, modes))
		}
		stdin, _ := session.StdinPipe()
		stdout, _ := session.StdoutPipe()
		check(t, session.Start(line))
		return session, stdin, stdout
	}

	session, _, stdout := start(`stty -a | grep -ow -e 'intr = ^A' -e -echo; exec sleep 1000`, ssh.TerminalModes{ssh.ECHO: 0, ssh.VINTR: 1, ssh.ONLCR: 0})
	readUntil(t, stdout, "intr = ^A\n-echo\n")
	check(t, session.Signal(ssh.SIGUSR1))
	var exit *ssh.ExitError
	equal(t, errors.As(session.Wait(), &exit) && exit.Signal() == "USR1", true)

	session, _, stdout = start(`echo $$ >pid; echo up; exec sleep 1000`, ssh.TerminalModes{})
	readUntil(t, stdout, "up")
	check(t, session.Close())
	b.await("[ ! -e /proc/$(cat pid) ]")

	// The output may end long before the input does.
	session, stdin, stdout := start(`exec >&- 2>&-; cat >input`, nil)
	_, err = io.ReadAll(stdout)
	check(t, err)
	send(t, stdin, "late")
	check(t, stdin.Close())
	check(t, session.Wait())
	equal(t, b.sh("cat input"), "late")
}
