package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

func TestSSHConfig(t *testing.T) {
	t.Parallel()
	home := filepath.Join(t.TempDir(), "it's 100%d [a], $x #", strings.Repeat("long ", 20))
	h := withSSH(rig.NewAt(t, home))
	name := strings.Repeat("n", 63)
	h.Sbx("create", name)
	user := filepath.Join(h.Dir, "user/.ssh/config")
	// As an editor would start it: with none of sbx's variables, and no daemon.
	own := sshHost{h.With("SBX_HOME=", "SBX_CACHE="), user}
	h.Sbx("daemon", "stop")
	sshHost{own.Host, h.config}.prints(name, "sbx-"+name, "hostname")

	h.WriteFiles(h.Dir, map[string]string{"included": "Host other\n  Port 2200\n"})
	for title, before := range map[string]string{
		"empty":     "",
		"wildcard":  "Host *\n  User someone\n  Port 2022\n  ProxyJump bastion.example.com\n  ForwardAgent yes\n  PreferredAuthentications password\n  Ciphers aes256-cbc",
		"match":     "ServerAliveInterval 7\r\nMatch user someone\r\n  Port 2022\r\nMatch all\r\n  HostName %h.example.com\r\n",
		"including": "Include " + filepath.Join(h.Dir, "included") + "\nUser someone\n",
	} {
		t.Run(title, func(t *testing.T) {
			h, own := h.in(t), own.in(t)
			h.WriteFiles(filepath.Dir(user), map[string]string{"config": before})
			others := func() (all string) {
				for _, host := range []string{"other", "sbx", "sbx-mail.example.com"} {
					all += h.Output(own.ssh("-G", host))
				}
				return all
			}
			resolved := others()
			h.Sbx("ssh-config")
			rig.Equal(t, "the file without --install", readText(t, user), before)
			h.Sbx("ssh-config", "--install")
			h.Sbx("ssh-config", "--install")
			first, rest, _ := strings.Cut(readText(t, user), "\n")
			if !strings.HasPrefix(first, "Include ") || rest != before {
				t.Fatalf("the file is now %q", first+"\n"+rest)
			}
			rig.Equal(t, "other hosts", others(), resolved)
			own.prints("dev", "sbx-"+name, "whoami")
			rig.Equal(t, "the agent stays home", strings.Contains(h.Output(own.ssh("-G", "sbx-"+name)), "\nforwardagent no\n"), true)
		})
	}

	t.Run("a link to a read-only file", func(t *testing.T) {
		h, own := h.in(t), own.in(t)
		target := filepath.Join(h.Dir, "dotfiles")
		rig.Must(t, os.WriteFile(target, []byte("User someone\n"), 0o400))
		rig.Must(t, os.RemoveAll(user))
		rig.Must(t, os.Symlink(target, user))
		h.Refused(1, "read-only", "ssh-config", "--install")
		rig.Equal(t, "the read-only file", readText(t, target), "User someone\n")
		rig.Must(t, os.Chmod(target, 0o600))
		h.Sbx("ssh-config", "--install")
		link, _ := os.Readlink(user)
		rig.Equal(t, "the link", link, target)
		own.prints("dev", "sbx-"+name, "whoami")
	})

	t.Run("the host key is pinned", func(t *testing.T) {
		h := h.in(t)
		rig.Must(t, os.Remove(filepath.Join(home, "ssh/host_key")))
		h.fails(h.ssh("sbx-"+name, "true"), 255, "Host key verification failed")
		withSSH(h.Host).prints("dev", "sbx-"+name, "whoami")
	})
}
