package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"

	"sbx/e2e/internal/rig"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
	"sbx/sshgw"
)

func TestSSH(t *testing.T) {
	t.Parallel()
	h := withSSH(rig.New(t))
	h.Sbx("create", "api", "--env", "FROM_CREATE=1", "--repo", h.Repo("api", map[string]string{"README": "hello\n"}))
	for _, test := range []struct {
		name string
		run  func(sshHost)
	}{
		{"commands", sshCommands}, {"exit codes", sshExitCodes}, {"terminals", sshTerminals}, {"transfers", sshTransfers},
		{"git", sshGit}, {"agent", sshAgent}, {"the Go client", sshFromGo}, {"dropbear", sshFromDropbear},
		{"audit", sshAudit}, {"captures and the daemon", sshSurvives}, {"wakes", sshWakes},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(h.in(t)) })
	}
}

func sshCommands(h sshHost) {
	h.prints("hello\ndev 1 two words", "-o", `SetEnv=SENT="two words"`, "sbx-api", "cat README; echo $USER $FROM_CREATE $SENT")
	h.prints("root", "root@sbx-api", "whoami")
	h.prints("dev", "no-such-user@sbx-api", "whoami")
	r := h.fails(h.ssh("sbx-api", "echo out; echo err >&2; exit 3"), 3, "")
	rig.Equal(h.T, "the streams", r.Stdout+"|"+r.Stderr, "out\n|err\n")
	rig.Equal(h.T, "a closed output", h.Output(h.Tool("sh", "-c", `ssh -F "$0" sbx-api yes | head -1`, h.config)), "y")

	echo, data := h.ssh("sbx-api", "cat"), noise(5<<20)
	echo.Stdin = strings.NewReader(data)
	rig.Equal(h.T, "binary data came back", h.Start(echo)().Stdout == data, true)
	h.fails(h.ssh("sbx-nope", "true"), 255, `no workspace named "nope"`)
}

func sshExitCodes(h sshHost) {
	// Each has a connection of its own, since its end races with the status.
	var loops sync.WaitGroup
	for _, mode := range []string{"-T", "-tt"} {
		for _, code := range []int{0, 5} {
			loops.Go(func() {
				for range rig.Effort(20, 100) {
					if r := h.Start(h.ssh(mode, "sbx-api", fmt.Sprint("exit ", code)))(); r.Code != code {
						h.T.Error(r)
						return
					}
				}
			})
		}
	}
	loops.Wait()
}

func sshTerminals(h sshHost) {
	term := h.Terminal(h.With("TERM=vt100").Tool("sh", "-c", `stty erase ^H; exec ssh -F "$0" sbx-api`, h.config))
	term.Type("echo is-$TERM-$(tty); stty -a\n")
	term.Await("is-vt100-/dev/pts/")
	term.Await("rows 24; columns 80")
	term.Await("erase = ^H")
	term.Type("sh -c 'echo wait''ing; until stty size | grep 50.132; do sleep 0.1; done; echo re''sized; exec sleep 1000'\n")
	term.Await("waiting")
	term.Resize(132, 50)
	term.Await("resized")
	term.Type("\x03")
	term.Await("$ ")
	term.Type("exit $?\n")
	rig.Equal(h.T, "the exit code after Ctrl-C", term.Wait(), 130)

	s := converse(h.Host, h.ssh("-tt", "sbx-api", `trap 'touch ~/hung-up; exit' HUP; stty -onlcr; echo begun; while sleep 0.1; do :; done`))
	s.expect("begun")
	rig.Must(h.T, s.process.Kill())
	h.Eventually("the shell is hung up", func() bool { return h.Try("exec", "api", "--", "sh", "-c", "test -e ~/hung-up").Code == 0 })
}

func sshTransfers(h sshHost) {
	files := map[string]string{"empty": "", "binary": noise(1 << 20), "sub/a b": "\r\n\n"}
	h.WriteFiles(filepath.Join(h.Dir, "tree"), files)
	rsync := rig.Need(h.T, "rsync")
	for tool, run := range map[string]func(from, to string) rig.Result{
		"scp":    func(from, to string) rig.Result { return h.Start(h.openssh("scp", "-r", from, to))() },
		"legacy": func(from, to string) rig.Result { return h.Start(h.openssh("scp", "-O", "-r", from, to))() },
		"rsync": func(from, to string) rig.Result {
			return h.Start(h.Tool(rsync, "-a", "-e", "ssh -F '"+h.config+"'", from+"/", to))()
		},
		"sftp": func(from, to string) rig.Result {
			batch := fmt.Sprint("put -r ", from, " ", strings.TrimPrefix(to, "sbx-api:"))
			if path, remote := strings.CutPrefix(from, "sbx-api:"); remote {
				batch = fmt.Sprint("get -r ", path, " ", to)
			}
			cmd := h.openssh("sftp", "-b", "-", "sbx-api")
			cmd.Stdin = strings.NewReader(batch + "\n")
			return h.Start(cmd)()
		},
	} {
		for _, r := range []rig.Result{run("tree", "sbx-api:"+tool), run("sbx-api:"+tool, "back-"+tool)} {
			if r.Code != 0 {
				h.T.Fatal(r)
			}
		}
		h.Expect("api", "wc -c < ~/"+tool+"/binary", fmt.Sprint(1<<20))
		for name, want := range files {
			rig.Equal(h.T, tool+" kept "+name, readText(h.T, h.Dir, "back-"+tool, name) == want, true)
		}
		for _, r := range []rig.Result{run("missing", "sbx-api:nowhere"), run("sbx-api:missing", "nowhere")} {
			if r.Code <= 0 {
				h.T.Errorf("a missing source did not fail: %s", r)
			}
		}
	}
}

func sshGit(h sshHost) {
	git := h.With("GIT_SSH_COMMAND=ssh -F '" + h.config + "'")
	git.Git(h.Dir, "clone", "-q", "sbx-api:"+h.Info("api").Workdir, "clone")
	git.Git("clone", "commit", "-q", "--allow-empty", "-m", "Second")
	git.Git("clone", "push", "-q", "origin", "HEAD:refs/heads/pushed")
	h.Expect("api", "git log -1 --format=%s pushed", "Second")
}

// master starts a connection with no session of its own, and gives the options that use it.
func (h sshHost) master(args ...string) []string {
	use := []string{"-o", "ControlPath=" + filepath.Join(shortDir(h.T), "control")}
	h.Start(h.ssh(append(append(args, use...), "-N", "-o", "ControlMaster=yes", "sbx-api")...))
	h.Eventually("the master is up", func() bool { return h.Start(h.ssh(append(use, "-O", "check", "sbx-api")...))().Code == 0 })
	// A client that missed the master would connect by itself, and hide that.
	return append(use, "-o", "ProxyCommand=false")
}

func sshAgent(h sshHost) {
	socket := filepath.Join(shortDir(h.T), "agent")
	h.Start(h.Tool("ssh-agent", "-D", "-a", socket))
	h.Host = h.With("SSH_AUTH_SOCK=" + socket)
	h.Output(h.Tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "forwarded", "-f", "agent-key"))
	h.Eventually("the agent has the key", func() bool { return h.Start(h.Tool("ssh-add", "agent-key"))().Code == 0 })
	with, without := h.master("-A"), h.master()
	for range 3 {
		h.prints("forwarded", append(with, "-A", "sbx-api", "ssh-add -l | cut -d' ' -f3")...)
		h.fails(h.ssh(append(without, "sbx-api", "ssh-add -l")...), 2, "")
	}
}

func sshFromGo(h sshHost) {
	identity, err := sshgw.LoadIdentity(layout.Home(h.Home))
	rig.Must(h.T, err)
	connect := func(key ssh.Signer) (*ssh.Client, error) {
		conn, err := h.Client().DialSSH(h.T.Context(), "api")
		rig.Must(h.T, err)
		c, channels, requests, err := ssh.NewClientConn(conn, "api", &ssh.ClientConfig{
			User: "sbx", Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}, HostKeyCallback: ssh.FixedHostKey(identity.Host.PublicKey()),
		})
		if err != nil {
			return nil, err
		}
		return ssh.NewClient(c, channels, requests), nil
	}
	if _, err := connect(identity.Host); err == nil {
		h.T.Fatal("another key than the owner's got in")
	}
	c, err := connect(identity.Owner)
	rig.Must(h.T, err)
	defer c.Close()
	if _, _, err := c.OpenChannel(agentproto.CallStats, ssh.Marshal(agentproto.Envelope{JSON: []byte("null")})); err == nil {
		h.T.Error("a client reached the agent's own calls")
	}
	// OpenSSH's client never sends a signal.
	s, err := c.NewSession()
	rig.Must(h.T, err)
	rig.Must(h.T, s.Start("exec sleep 1000"))
	rig.Must(h.T, s.Signal(ssh.SIGTERM))
	if exit, ok := errors.AsType[*ssh.ExitError](s.Wait()); !ok || exit.Signal() != "TERM" {
		h.T.Errorf("a signalled command ended with %v", exit)
	}
}

func sshFromDropbear(h sshHost) {
	h.Output(h.Tool(rig.Need(h.T, "dropbearconvert"), "openssh", "dropbear", layout.Home(h.Home).SSHClientKey(), "dropbear-key"))
	run := func(input string, args ...string) rig.Result {
		cmd := h.Tool(rig.Need(h.T, "dbclient"), append([]string{"-y", "-i", "dropbear-key", "-J", "'" + h.Program + "' ssh-proxy api"}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		return h.Start(cmd)()
	}
	data := noise(1 << 20)
	if r := run(data, "sbx@sbx-api", "cat; exit 5"); r.Code != 5 || r.Stdout != data {
		h.T.Fatalf("exit code %d, %d bytes: %s", r.Code, len(r.Stdout), r.Stderr)
	}
	for code := range 20 {
		if r := run("", "sbx@sbx-api", fmt.Sprint("exit ", code)); r.Code != code {
			h.T.Fatal(r)
		}
	}
	term := h.Terminal(h.Tool("dbclient", "-y", "-t", "-i", "dropbear-key", "-J", "'"+h.Program+"' ssh-proxy api", "sbx@sbx-api", "stty size; exit 7"))
	term.Await("24 80")
	rig.Equal(h.T, "the exit code on a terminal", term.Wait(), 7)
}

func sshAudit(h sshHost) {
	h.fails(h.ssh("sbx-api", "exit 42"), 42, "")
	h.Output(h.openssh("scp", "sbx.conf", "sbx-api:/tmp/by-scp"))
	h.Sbx("cp", "api:/tmp/by-scp", "by-cp")
	key := strings.Fields(h.Output(h.Tool("ssh-keygen", "-lf", layout.Home(h.Home).SSHClientKey())))[1]
	expectAudited(h.Host, "api", `"event":"login","key":"`+key, `"argv":["exit 42"],"exit_code":42`,
		`"path":"/tmp/by-scp","detail":"sftp upload"`, `"path":"/tmp/by-scp","detail":"cp download"`)
}

func expectAudited(h *rig.Host, name string, texts ...string) {
	h.T.Helper()
	for _, text := range texts {
		h.Eventually("the audit log has "+text, func() bool { return strings.Contains(h.Sbx("audit", name, "--json"), text) })
	}
}

func sshSurvives(h sshHost) {
	s := h.cat("-o", "ServerAliveInterval=1", "-o", "ServerAliveCountMax=10", "-o", "RekeyLimit=1K", "sbx-api")
	h.Sbx("snapshot", "api")
	s.echoes("after a snapshot")
	h.Sbx("fork", "api", "child")
	s.echoes("after a fork")
	h.prints("child", "sbx-child", "hostname")
	h.Daemon().Signal(syscall.SIGKILL)
	s.echoes(strings.Repeat("with no daemon", 1000))
	h.prints("api", "sbx-api", "hostname")
	s.echoes("with a new daemon")
	h.Sbx("pause", "api")
	if r := s.wait(); r.Code != 255 || !strings.Contains(r.Stderr, "api was paused") {
		h.T.Fatal(r)
	}
}

func sshWakes(h sshHost) {
	h.Sbx("pause", "api")
	disarm := h.Arm("start-loaded", "wait")
	proxy := converse(h.Host, h.Command("ssh-proxy", "sbx-api"))
	h.AwaitStep("start-loaded")
	rig.Must(h.T, proxy.process.Signal(os.Interrupt))
	r := proxy.wait()
	said, _ := proxy.out.ReadString(0)
	rig.Equal(h.T, "what an interrupted proxy says", said+r.Stderr, "")
	disarm()

	proxy = converse(h.Host, h.Command("ssh-proxy", "sbx-api"))
	proxy.expect("SSH-2.0-OpenSSH_compatible sbx\r")
	rig.Must(h.T, proxy.process.Signal(os.Interrupt))
	proxy.in.Close()
	rig.Equal(h.T, "the exit code of a proxy that was interrupted once connected", proxy.wait().Code, 0)

	h.Sbx("pause", "api")
	wakes := func() int { return strings.Count(h.Sbx("audit", "api", "--json"), `"resumed"`) }
	before := wakes()
	var waits []func() rig.Result
	for range 8 {
		waits = append(waits, h.Start(h.ssh("sbx-api", "hostname")))
	}
	for _, wait := range waits {
		r := wait()
		rig.Equal(h.T, "what ssh says", r.Stdout+r.Stderr, "api\n")
	}
	rig.Equal(h.T, "wakes", wakes()-before, 1)

	h.Sbx("pause", "--hold", "api")
	h.fails(h.ssh("sbx-api", "true"), 255, "sbx resume api")
}
