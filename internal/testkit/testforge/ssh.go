package testforge

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"testing"
)

// Listen hands each connection to handle and gives the address.
func Listen(t testing.TB, handle func(*net.TCPConn)) string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// Inetd runs a real server on each connection.
func Inetd(t testing.TB, argv ...string) string {
	return Listen(t, func(conn *net.TCPConn) {
		socket, err := conn.File()
		if err != nil {
			return
		}
		defer socket.Close()
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdin, cmd.Stdout = socket, socket
		_ = cmd.Run() // the client tells whether it worked
	})
}

// An SSH is an sshd that lets this user in with the key Dir/mine, and not with Dir/stranger.
type SSH struct {
	Dir, User, Port string
}

// NewSSH starts one, or skips the test where sshd cannot run.
func NewSSH(t testing.TB) SSH {
	const sshd = "/usr/sbin/sshd"
	if _, err := os.Stat(sshd); err != nil {
		t.Skip("NOT TESTED: git over ssh needs openssh-server")
	}
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	s := SSH{Dir: t.TempDir(), User: me.Username}
	setUp := exec.Command("sh", "-ec", `
		for key in host mine stranger; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		printf 'HostKey %s/host\nAuthorizedKeysFile %s/mine.pub\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n' "$PWD" "$PWD" >sshd_config
		echo "forge $(cat host.pub)" >known_hosts`)
	setUp.Dir = s.Dir
	if out, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	argv := []string{sshd, "-e", "-f", s.Dir + "/sshd_config"}
	if _, err := os.Stat("/run/sshd"); err != nil && me.Uid == "0" {
		// As root it needs a directory that its service would make, so it gets a /run of its own.
		argv = append([]string{"unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /run; mkdir /run/sshd; exec "$@"`, "sh"}, argv...)
	}
	if out, err := exec.Command(argv[0], append(argv[1:], "-t")...).CombinedOutput(); err != nil {
		t.Skipf("NOT TESTED: sshd cannot run here: %s", out)
	}
	_, s.Port, _ = net.SplitHostPort(Inetd(t, append(argv, "-i")...))
	return s
}

// URL is that of a path on the server.
func (s SSH) URL(path string) string { return "ssh://" + s.User + "@127.0.0.1:" + s.Port + path }

// Command is a GIT_SSH_COMMAND that uses files in Dir, and knows the server as "alias" too.
func (s SSH) Command(t testing.TB, key, knownHosts string) string {
	path := fmt.Sprintf("%s/%s-%s.config", s.Dir, key, knownHosts)
	config := fmt.Sprintf("IdentityFile %[1]s/%s\nUserKnownHostsFile %[1]s/%[3]s\nHostKeyAlias forge\nHost alias\nHostName 127.0.0.1\nPort %s\n", s.Dir, key, knownHosts, s.Port)
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return "ssh -F " + path
}
