package visitors

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"strings"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// Login prepares OpenSSH's client, for the nth address. All addresses must show the host key of the first.
func (s Server) Login(n int, key, user string, command ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(s.SSH[n%len(s.SSH)])
	return s.Operator.Tool(rig.Need(s.Operator.T, "ssh"), append([]string{
		"-F", os.DevNull, "-i", key, "-p", port, "-l", user, "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes",
		"-o", "HostKeyAlias=sbx", "-o", "UserKnownHostsFile=known_hosts", "-o", "StrictHostKeyChecking=accept-new", host,
	}, command...)...)
}

// MakeKeys leaves a pair of each name in the operator's directory.
func (s Server) MakeKeys(names ...string) {
	for _, name := range names {
		s.Operator.Output(s.Operator.Tool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", name))
	}
}

// session gives one that has begun, and would go on for long.
func (s Server) session(n int, key, user string) (wait func() rig.Result) {
	h := s.Operator
	out, stdout, err := os.Pipe()
	rig.Must(h.T, err)
	h.T.Cleanup(func() { out.Close() })
	cmd := s.Login(n, key, user, "echo begun; sleep 1000")
	cmd.Stdout = stdout
	wait = h.Start(cmd)
	stdout.Close()
	if line, _ := bufio.NewReader(out).ReadString('\n'); line != "begun\n" {
		h.T.Fatal(wait())
	}
	return wait
}

// OverSSH needs the namesakes of the operator and both tenants. It removes bolt.
func (s Server) OverSSH() {
	h, t := s.Operator, s.Operator.T
	refused := func(saying string, wait func() rig.Result) {
		t.Helper()
		if r := wait(); r.Code != 255 || !strings.Contains(r.Stderr, saying) {
			t.Fatalf("want %q from %s", saying, r)
		}
	}
	denied := func(key, user string) {
		t.Helper()
		refused("Permission denied", h.Start(s.Login(1, key, user, "true")))
	}
	s.MakeKeys("ops", "ada", "both")
	h.Sbx("key", "add", "ops.pub")
	h.Sbx("key", "add", "ada.pub", "--tenant", "acme")
	h.Sbx("key", "add", "both.pub", "--tenant", "acme", "--workspace", "api")
	h.Sbx("key", "add", "both.pub", "--tenant", "bolt")
	h.Refused(1, "no tenant", "key", "add", "ada.pub", "--tenant", "nobody")
	h.Refused(2, "tenant", "key", "add", "ada.pub", "--tenant", "")
	rig.Equal(t, "the operator's keys", len(rig.JSON[[]api.Key](h, "key", "ls")), 1)

	for n, c := range [][3]string{{"ops", "api", "of-"}, {"ada", "api", "of-acme"}, {"both", "acme.api", "of-acme"}, {"both", "bolt.api", "of-bolt"}} {
		rig.Equal(t, c[0]+" as "+c[1], h.Output(s.Login(n, c[0], c[1], "cat ~/owner")), c[2])
	}
	shown := strings.Fields(h.Output(h.Tool("ssh-keygen", "-l", "-f", "known_hosts")))[1]
	if r := h.Try("key", "ls", "--tenant", "acme"); !strings.Contains(r.Stderr, shown) || !strings.Contains(r.Stdout, "ada") {
		t.Errorf("want the host key %s and ada from %s", shown, r)
	}
	denied("ada", "bolt.api")
	denied("ops", "acme.api")
	denied("both", "acme.other")
	refused("acme.api", h.Start(s.Login(0, "both", "api", "true")))
	refused("no workspace named", h.Start(s.Login(0, "ada", "other", "true")))
	ada := rig.JSON[[]api.Key](h, "key", "ls", "--tenant", "acme")[0]
	if log := s.In("acme").Sbx("audit", "api", "--json"); !strings.Contains(log, `"event":"login","key":"`+ada.Fingerprint+`","address":"`) {
		t.Errorf("ada's login is not in\n%s", log)
	}

	revoked, removed := s.session(1, "ada", "api"), s.session(0, "both", "bolt.api")
	h.Sbx("key", "rm", "ada", "--tenant", "acme")
	refused("access to api has ended", revoked)
	denied("ada", "api")
	h.Sbx("tenant", "rm", "--force", "bolt")
	rig.Equal(t, "the exit code when the tenant goes", removed().Code, 255)
	s.In("acme").Sbx("rename", "api", "renamed")
	rig.Equal(t, "a key that has followed a rename", h.Output(s.Login(1, "both", "renamed", "cat ~/owner")), "of-acme")
	denied("both", "api")
	h.Sbx("key", "rm", "ops")
}
