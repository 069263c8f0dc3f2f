package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"sbx/e2e/internal/rig"
)

// BenchmarkSSH times the gateway and a stock sshd on loopback, in turns, with the same client.
func BenchmarkSSH(b *testing.B) {
	const bulk = 256 << 20
	h := withSSH(rig.New(b))
	h.Sbx("create", "api")
	stock := startStockSSHD(h)
	gateway := func(command string) *exec.Cmd { return h.ssh("sbx-api", command) }
	// The key exchange and the cipher are those of sbx's config. The client's own choice would slow sshd down.
	tuned := func(command string) *exec.Cmd {
		return h.Tool("ssh", append(stock, "-o", "KexAlgorithms=curve25519-sha256", "-c", "aes128-gcm@openssh.com", "127.0.0.1", command)...)
	}
	zeros := filepath.Join(h.Dir, "zeros")
	rig.Must(b, os.WriteFile(zeros, nil, 0o600))
	rig.Must(b, os.Truncate(zeros, bulk))
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	rig.Must(b, err)
	defer null.Close()

	servers := []struct {
		name            string
		ssh             func(string) *exec.Cmd
		login, up, down rig.Samples
	}{{name: "sshd", ssh: tuned}, {name: "sbx", ssh: gateway}}
	var paused rig.Samples
	for round := range rig.Rounds(20) {
		for i := range servers {
			s := &servers[(i+round/4)%len(servers)]
			settled(&s.login, func() { h.Output(s.ssh("true")) })
			if round%4 != 0 {
				continue
			}
			// Large blocks, or this would time the guest's system calls.
			up, down := s.ssh(fmt.Sprintf("dd bs=1M of=/dev/null 2>&1 | grep ^%d", bulk)), s.ssh(fmt.Sprint("dd bs=1M if=/dev/zero count=", bulk>>20))
			input, err := os.Open(zeros)
			rig.Must(b, err)
			up.Stdin, down.Stdout = input, null
			settled(&s.up, func() { h.Output(up) })
			settled(&s.down, func() { h.Output(down) })
			input.Close()
		}
		h.Sbx("pause", "api")
		timePrompt(h, &paused)
	}

	for _, s := range servers {
		h.Report("ssh true to "+s.name, s.login, servers[0].login)
		h.Rate("256 MiB up to "+s.name, bulk, s.up, servers[0].up)
		h.Rate("256 MiB down from "+s.name, bulk, s.down, servers[0].down)
	}
	h.Report("ssh to a prompt on a paused workspace", paused, nil)
}

func timePrompt(h sshHost, samples *rig.Samples) {
	cmd := h.ssh("sbx-api")
	var terminal *os.File
	samples.Time(func() {
		var err error
		terminal, err = pty.Start(cmd)
		for seen, buffer := "", make([]byte, 4096); err == nil && !strings.Contains(seen, "$ "); {
			var n int
			n, err = terminal.Read(buffer)
			seen += string(buffer[:n])
		}
		rig.Must(h.T, err)
	})
	defer terminal.Close()
	fmt.Fprintln(terminal, "exit")
	_, _ = io.Copy(io.Discard, terminal) // a pty ends with EIO
	rig.Must(h.T, cmd.Wait())
}

// startStockSSHD gives the client's options. The login has an empty home, so that nobody's dotfiles are timed.
func startStockSSHD(h sshHost) []string {
	sshd, port, dir := rig.Need(h.T, "sshd"), freePort(h.T), shortDir(h.T)
	if os.Geteuid() == 0 {
		rig.Must(h.T, os.MkdirAll("/run/sshd", 0o755))
	}
	for _, key := range []string{"host", "user"} {
		h.Output(h.Tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key)))
	}
	h.Start(h.Tool(sshd, "-D", "-f", os.DevNull, "-h", dir+"/host", "-o", "ListenAddress=127.0.0.1:"+port, "-o", "PidFile=none",
		"-o", "AuthorizedKeysFile="+dir+"/user.pub", "-o", "StrictModes=no", "-o", "SetEnv=HOME="+dir))
	h.Eventually("sshd listens", func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	})
	h.WriteFiles(dir, map[string]string{"known": "stock " + readText(h.T, dir, "host.pub")})
	return []string{"-F", os.DevNull, "-p", port, "-i", dir + "/user", "-o", "HostKeyAlias=stock", "-o", "UserKnownHostsFile=" + dir + "/known"}
}
