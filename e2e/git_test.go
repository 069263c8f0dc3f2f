package e2e

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testforge"
	"sbx/pkg/api"
)

// gitHost has a user with a name, and the bare repository forge/app.git with the branches main and feat/x.
func gitHost(t *testing.T) (h *rig.Host, forge string) {
	h = rig.New(t)
	h.WriteFiles(h.Dir, map[string]string{"user/.gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
	app := h.Repo("app", map[string]string{"README": "one\n"})
	h.Git(app, "branch", "feat/x")
	h.Git(h.Dir, "clone", "-q", "--bare", app, "forge/app.git")
	h.Git(h.Dir+"/forge/app.git", "remote", "remove", "origin")
	return h, filepath.Join(h.Dir, "forge")
}

// filesWith searches a directory's bytes, and names the files that hold any of the texts.
func filesWith(h *rig.Host, dir string, texts ...string) string {
	// tar skips the holes of a sparse disk, which grep would read.
	const search = `dir=$1; shift; find "$dir" -type f -size -65M -exec grep -laF "$@" {} +
		find "$dir" -type f -size +64M | while read -r f; do tar -cSf - "$f" 2>/dev/null | grep -qaF "$@" && echo "$f"; done`
	args := []string{"-c", search, "sh", dir}
	for _, text := range texts {
		args = append(args, "-e", text)
	}
	return h.Start(h.With("LC_ALL=C").Tool("sh", args...))().Stdout
}

func TestGitOverHTTP(t *testing.T) {
	t.Parallel()
	h, forge := gitHost(t)
	upstream := forge + "/app.git"
	public := testforge.Serve(t, testforge.Backend(t, forge)) + "/private/app"
	with := func(password string) string { return strings.Replace(public, "://", "://me:"+password+"@", 1) }
	for cause, source := range map[string]string{"did not accept the credentials": with("s3cr3t-old"), `no branch, tag or commit "nope"`: with(testforge.Token) + "/tree/nope"} {
		if r := h.Try("create", "a", "--repo", source); r.Code == 0 || !strings.Contains(r.Stderr, cause) || strings.Contains(r.Stderr, "s3cr3t") {
			t.Fatal(r)
		}
	}
	h.Refused(2, "not a rule", "create", "a", "--repo", public, "--push", "refs/heads/*")
	h.Sbx("create", "a", "--repo", with(testforge.Token)+"/tree/feat/x/", "--push", "agent/*", "--egress", "none", "--memory", "512M")
	rig.Equal(t, "repo and branch", h.Info("a").Repo+" "+h.Info("a").Head(), public+" feat/x")

	t.Run("the rule holds against root, with no daemon", func(t *testing.T) {
		h := h.In(t)
		h.Sh("a", `echo two >>README; git commit -qam two; git push -q origin HEAD:refs/heads/agent/x
			for ref in HEAD:main :main HEAD:refs/tags/agent/x; do ! sudo git -c safe.directory='*' push -q origin $ref || exit 1; done 2>/dev/null
			(until git ls-remote --exit-code origin go; do sleep 0.2; done; git push origin HEAD:refs/heads/agent/late) >/dev/null 2>&1 &`)
		h.Sbx("daemon", "stop")
		h.Git(upstream, "tag", "go", "main")
		h.Eventually("the guest has pushed", func() bool { return h.Git(upstream, "branch", "--list", "agent/late") != "" })
		rig.Equal(t, "upstream", h.Git(upstream, "for-each-ref", "--format=%(refname:short) %(subject) %(authorname)"),
			"agent/late two Test\nagent/x two Test\nfeat/x First Test\nmain First Test\ngo First Test")
		if log := h.Sbx("audit", "a"); !strings.Contains(log, "refs/heads/agent/x new -> ") || !strings.Contains(log, "push refs/heads/main: ") {
			t.Errorf("the audit log lacks a push:\n%s", log)
		}
	})

	t.Run("no credential is in the disk, the memory, a record or a log", func(t *testing.T) {
		h := h.In(t)
		// The two marks show that the search sees both the disk and the memory.
		h.Sh("a", `printf 'on-the-%s' disk >~/mark; sh -c 'mark=$(printf "in-the-%s" memory); sleep 600; :' >/dev/null 2>&1 & sleep 0.5`)
		h.Sbx("pause", "a")
		machine := filepath.Join(h.Home, "workspaces/a/machine")
		if filesWith(h, machine+"/disk", "on-the-disk") == "" || filesWith(h, machine+"/memory", "in-the-memory") == "" {
			t.Fatal("the search is blind")
		}
		encoded := base64.StdEncoding.EncodeToString([]byte("me:" + testforge.Token))
		for _, dir := range []string{h.Home + "/workspaces", h.Home + "/audit", h.Home + "/daemon.log", h.Dir + "/user"} {
			rig.Equal(t, "files with the token", filesWith(h, dir, "s3cr3t", encoded), "")
		}
	})

	t.Run("a new daemon needs a helper, from the caller's configuration", func(t *testing.T) {
		h := h.In(t)
		if r := h.Try("exec", "a", "--", "git", "fetch"); r.Code == 0 || !strings.Contains(r.Stderr, "credential helper") {
			t.Fatal(r)
		}
		h.WriteFiles(h.Dir, map[string]string{"helper": "[credential]\nhelper = \"!f() { echo username=me; echo password=$FORGE_TOKEN; }; f\"\n"})
		h.With("GIT_CONFIG_GLOBAL="+h.Dir+"/helper", "FORGE_TOKEN="+testforge.Token).Sh("a", "git fetch")
	})

	t.Run("forks and snapshots keep the rule", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("fork", "a", "b", "--branch")
		h.Expect("b", "echo three >>README; git push -q 2>&1; git status -sb", "## agent/b...origin/agent/b\n M README")
		if patch := h.Sbx("diff", "a", "b"); !strings.HasSuffix(patch, "\n two\n+three") {
			t.Errorf("got %s", patch)
		}
		h.Sbx("snapshot", "a", "kept")
		h.Sbx("create", "c", "--from", "kept", "--push", "none")
		h.Sbx("snapshot", "restore", "c", "kept")
		h.Expect("c", "git fetch -q; git push origin HEAD:refs/heads/agent/c 2>&1 | grep -c 'may not push'", "1")

		// With another key, the snapshot is as one that was imported.
		h.WriteFiles(h.Home, map[string]string{"git.key": "another"})
		if r := h.Try("create", "d", "--from", "kept", "--push", "all"); !strings.Contains(r.Stderr, "another state directory") {
			t.Fatal(r)
		}
		h.Expect("d", "git fetch 2>&1 | grep -c 'no access'", "1")
	})
}

func TestGitOverSSHUsesTheCallersAgent(t *testing.T) {
	h, forge := gitHost(t)
	server := testforge.NewSSH(t)
	h.Sbx("ls") // the daemon knows of no agent
	login := func(name string) (*rig.Host, func()) {
		socket := filepath.Join(server.Dir, name)
		in := h.With("SSH_AUTH_SOCK="+socket, "GIT_SSH_COMMAND="+server.Command(t, "stranger", "known_hosts"))
		agent := h.Tool(rig.Need(t, "ssh-agent"), "-D", "-a", socket)
		wait := h.Start(agent)
		h.Eventually("the agent has the key", func() bool { return h.Start(in.Tool("ssh-add", server.Dir+"/mine"))().Code == 0 })
		return in, func() {
			rig.Must(t, agent.Process.Signal(syscall.SIGTERM))
			wait()
		}
	}
	first, logOut := login("first")
	first.Sbx("create", "a", "--repo", server.URL(forge+"/app.git"), "--repo", server.User+"@alias:"+forge+"/app", "--ref", "feat/x", "--depth", "1")
	h.Expect("a", "git commit -q --allow-empty -m one; git push -q; git -C ../app-2 branch --show-current", "feat/x")
	logOut()
	if r := h.Try("exec", "a", "--", "git", "fetch"); r.Code == 0 || !strings.Contains(r.Stderr, "ssh-add") {
		t.Fatal(r)
	}
	second, logOut := login("second")
	defer logOut()
	second.Sh("a", "cd ../app-2; git commit -q --allow-empty -m two; git push -q")
	rig.Equal(t, "upstream", h.Git(forge+"/app.git", "show", "-s", "--format=%s", "main", "feat/x"), "one\ntwo")
	h.Sbx("rm", "a")
}

func TestGitWorkIsNotLost(t *testing.T) {
	t.Parallel()
	h, _ := gitHost(t)
	app := h.Dir + "/app"
	inApp := func(args ...string) string {
		cmd := h.Command(args...)
		cmd.Dir = app
		return h.Output(cmd)
	}
	h.WriteFiles(app, map[string]string{"notes": "carried\n"})
	inApp("create", "a", "--repo", ".", "--dirty")
	h.Refused(1, "uncommitted changes to notes", "rm", "a")
	h.Sh("a", "git stash -qu; git switch -qc side; git commit -q --allow-empty -m side; echo x >>README")
	h.Eventually("ls shows the state", func() bool { return strings.Contains(h.Sbx("ls"), "side *1") })
	for _, state := range []string{"pause", "stop"} {
		h.Sbx(state, "a")
		before := h.States()
		h.Refused(1, "uncommitted changes to README; unpushed commits on side (1); 1 stash", "rm", "a")
		rig.Equal(t, "branch", rig.JSON[[]api.GitState](h, "git", "status", "a")[0].Summary(), "side *1")
		rig.Equal(t, "states", h.States(), before)
	}

	// After a crash, what was last seen proves nothing.
	h.Sh("a", "git checkout -q README; git stash drop -q")
	inApp("git", "pull", "a")
	rig.Equal(t, "pulled", h.Git(app, "log", "-1", "--format=%s", "sbx/a/side"), "side")
	h.Git(app, "commit", "-q", "--allow-empty", "-m", "host")
	inApp("git", "push", "a")
	h.Sbx("pause", "a")
	h.Expect("a", "git log -1 --format=%s main; touch late; sync", "host")
	h.ProcessesOf("a")[0].Signal(syscall.SIGKILL)
	h.Eventually("it has stopped", func() bool { return h.States() == "a=stopped" })
	h.Refused(1, "uncommitted changes to late", "rm", "a")

	h.Sh("a", "rm late; sudo mv /usr/bin/git /usr/bin/git.away")
	h.Refused(1, "cannot tell whether a has uncommitted or unpushed work: its image has no git", "rm", "a")
	h.Sh("a", "sudo mv /usr/bin/git.away /usr/bin/git")
	h.Sbx("pause", "a")
	h.Sbx("rm", "a")

	// The captured set-up comes back with the refs of today.
	h.Git(app, "branch", "-D", "feat/x")
	inApp("create", "b", "--repo", ".")
	h.Git(app, "branch", "newer")
	if r := h.Try("create", "c", "--repo", app); !strings.Contains(r.Stderr, "left behind") {
		t.Fatal(r)
	}
	// A checkout of its own would have been written later.
	h.Expect("c", "stat -c %z README", h.Sh("b", "stat -c %z README"))
	h.Expect("c", "git branch -r --list origin/newer | xargs; touch new", "origin/newer")
	rig.Must(t, os.WriteFile(h.Home+"/workspaces/c/workspace.json", nil, 0o600))
	h.Sbx("rm", "b", "c")
}

// Nothing sets git-lfs up: the base template has its filter, and that adds the hook.
func TestGitLFSThroughTheBroker(t *testing.T) {
	rig.Need(t, "git-lfs")
	h, forge := gitHost(t)
	source := strings.Replace(testforge.Serve(t, testforge.Backend(t, forge)), "://", "://me:"+testforge.Token+"@", 1) + "/private/app.git"
	h.Sbx("create", "a", "--repo", source)
	h.Expect("a", `{ echo '*.bin filter=lfs -text' >.gitattributes; seq 9000 >data.bin; git add .; git commit -qm large; git push -q
		rm -r .git/lfs/objects data.bin; git checkout data.bin; } >&2; tail -1 data.bin`, "9000")
	h.Sbx("create", "b", "--repo", source)
	h.Expect("b", "git status --porcelain; tail -1 data.bin; git show HEAD:data.bin | wc -l", "9000\n3")

	// The work of a submodule, and large files, can also leave without the server.
	h.Sh("a", `{ git submodule add "$(git config lfs.url | sed 's|/info/lfs||')" lib; cd lib; git config user.name T; git config user.email t@example.com
		seq 7000 >data.bin; git commit -qam inner; cd ..; seq 8000 >data.bin; git commit -qam outer; } >&2`)
	h.Refused(1, "sbx git pull a", "rm", "a")
	app := h.Dir + "/app"
	pull := h.Command("git", "pull", "a")
	pull.Dir = app
	h.Output(pull)
	h.Sbx("rm", "a")
	for dir, want := range map[string]string{app: "8000", app + "/.git/sbx/modules/lib.git": "7000"} {
		show := h.Tool("sh", "-c", "git show sbx/a/main:data.bin | git lfs smudge | tail -1")
		show.Dir = dir
		rig.Equal(t, dir, h.Output(show), want)
	}
}
