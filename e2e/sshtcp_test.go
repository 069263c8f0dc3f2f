package e2e

import (
	"net"
	"os/exec"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestSSHOverTCP(t *testing.T) {
	t.Parallel()
	port := freePort(t)
	h := withSSH(rig.New(t, "SBX_SSH_LISTEN=127.0.0.1:"+port))
	h.Sbx("create", "api")
	h.Sbx("create", "web")
	h.Sbx("pause", "web")
	for key, kind := range map[string]string{"all": "ecdsa", "one": "ed25519", "stranger": "ed25519"} {
		h.Output(h.Tool("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", key, "-f", key))
	}
	remote := sshHost{h.Host, "/dev/null"}
	as := func(key string, args ...string) []string {
		return append([]string{
			"-i", key, "-o", "Port=" + port, "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes",
			"-o", "HostKeyAlias=sbx", "-o", "UserKnownHostsFile=" + h.Home + "/ssh/known_hosts",
		}, args...)
	}
	login := func(key, name string) *exec.Cmd { return remote.ssh(as(key, name+"@127.0.0.1", "true")...) }
	h.Sbx("key", "add", "all.pub")
	h.Sbx("key", "add", readText(t, h.Dir, "one.pub"), "--workspace", "api")
	h.Refused(2, "private key", "key", "add", "one")
	h.Refused(2, "cannot name a workspace", "key", "add", "stranger.pub", "--workspace", "")
	h.Refused(1, "no key", "key", "rm", "stranger")
	h.Sbx("daemon", "stop")
	keys := rig.JSON[[]api.Key](h.Host, "key", "ls")
	rig.Equal(t, "the keys", keys[0].Name+" "+keys[1].Name+" "+strings.Join(keys[1].Workspaces, ","), "all one api")

	// What exists and what does not look the same, and nothing wakes.
	for _, key := range []string{"stranger", "one"} {
		for _, name := range []string{"web", "nope"} {
			rig.Equal(t, key+" at "+name, h.fails(login(key, name), 255, "").Stderr, name+"@127.0.0.1: Permission denied (publickey).\r\n")
		}
	}
	rig.Equal(t, "after strangers", h.States(), "api=running web=paused")
	h.fails(login("all", "nope"), 255, `no workspace named "nope"`)

	for range 300 {
		conn, err := net.Dial("tcp", "127.0.0.1:"+port)
		rig.Must(t, err)
		defer conn.Close()
	}
	remote.prints("web", as("all", "web@127.0.0.1", "hostname")...)
	h.fails(remote.ssh(as("one", "-tt", "api@127.0.0.1", "exit 5")...), 5, "")
	h.WriteFiles(h.Dir, map[string]string{"sent": noise(1 << 20)})
	h.Output(remote.openssh("scp", as("one", "sent", "api@127.0.0.1:sent")...))
	h.Output(remote.openssh("scp", as("one", "api@127.0.0.1:sent", "back")...))
	rig.Equal(t, "scp kept the file", readText(t, h.Dir, "back") == noise(1<<20), true)
	// In through -W, and out again through -R to the listener itself.
	remote.cat(as("one", "-R", "7022:127.0.0.1:"+port, "api@127.0.0.1")...)
	converse(h.Host, remote.ssh(as("all", "-W", "localhost:7022", "api@127.0.0.1")...)).expect("SSH-2.0-OpenSSH_compatible sbx\r")
	expectAudited(h.Host, "api", `"event":"login","key":"`+keys[1].Fingerprint+`","address":"127.0.0.1:`)

	revoked, kept := remote.cat(as("one", "api@127.0.0.1")...), remote.cat(as("all", "api@127.0.0.1")...)
	h.Sbx("key", "rm", keys[1].Fingerprint)
	if r := revoked.wait(); r.Code != 255 || !strings.Contains(r.Stderr, "access to api has ended") {
		t.Fatal(r)
	}
	h.fails(login("one", "api"), 255, "Permission denied")
	kept.echoes("still here")
	h.Sbx("key", "add", "all.pub", "--expires", "1s")
	rig.Equal(t, "the exit code at the expiry", kept.wait().Code, 255)
	h.fails(login("all", "api"), 255, "Permission denied")

	second := rig.New(t, "SBX_SSH_LISTEN="+port)
	if r := second.Try("key", "ls"); r.Code != 0 || !strings.Contains(r.Stderr, "address already in use") {
		t.Fatal(r)
	}
}
