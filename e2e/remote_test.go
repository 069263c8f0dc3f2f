package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

func TestRemoteThroughSSHD(t *testing.T) {
	t.Parallel()
	server, laptop := rig.New(t), rig.New(t)
	options := startStockSSHD(sshHost{Host: server})
	server.Sbx("ls")
	// Each stands for what the two machines would have in their config files.
	bin := shortDir(t)
	server.WriteFiles(bin, map[string]string{
		"ssh": fmt.Sprintf("#!/bin/sh\nexec %s %s \"$@\"\n", rig.Need(t, "ssh"), strings.Join(options, " ")),
		"sbx": fmt.Sprintf("#!/bin/sh\nSBX_HOME='%s' exec '%s' \"$@\"\n", server.Home, server.Program),
	})
	server.Output(server.Tool("chmod", "+x", bin+"/ssh", bin+"/sbx"))
	h := laptop.With("SBX_HOST=ssh://127.0.0.1"+bin+"/sbx", "PATH="+bin+":"+os.Getenv("PATH"))

	repo := h.Repo("app", map[string]string{"file": "committed\n", "gone": "", ".gitignore": "ignored\n", "sub/x": ""})
	h.WriteFiles(repo, map[string]string{"file": "dirty\n", "new": "", "ignored": ""})
	rig.Must(t, os.Remove(repo+"/gone"))
	r := h.Try("run", "--repo", repo+"/sub", "--out", "made:.", "--", "sh", "-c", "pwd; cat file; git status -s; ls >made; exit 7")
	if r.Code != 7 || r.Stdout != "/workspace/app\ndirty\n M file\n D gone\n?? new\n" {
		t.Fatal(r)
	}
	rig.Equal(t, "the artifact", readText(t, h.Dir, "made"), "file\nmade\nnew\nsub\n")

	h.Sbx("create", "a", "--repo", repo)
	rig.Equal(t, "the server's states", server.States(), "a=running")
	server.Eventually("the uploads are gone", func() bool {
		left, err := os.ReadDir(filepath.Join(server.Home, "uploads"))
		return err == nil && len(left) == 0
	})
	h.Sh("a", "git -c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m Far; ! git push -q 2>/dev/null")
	pull := h.Command("git", "pull", "a")
	pull.Dir = repo
	h.Output(pull)
	rig.Equal(t, "the commit", h.Git(repo, "log", "-1", "--format=%s", "sbx/a/main"), "Far")

	h.Sbx("pause", "a")
	withSSH(h).prints("a", "sbx-a", "hostname")
	terminal := h.Terminal(h.Command("exec", "a", "--", "sh", "-c", "trap 'exit 5' INT; echo rea''dy; sleep 1000 & wait"))
	terminal.Await("ready")
	terminal.Type("\x03")
	rig.Equal(t, "the exit code after Ctrl-C", terminal.Wait(), 5)
	openTUI(h).do(`\ba +running`)
	expectIn(h, h.Sbx("doctor"), server.Home)

	run := converse(h, h.Command("run", "--name", "b", "--", "sh", "-c", "echo begun; sleep 1000"))
	run.expect("begun")
	rig.Must(t, run.process.Kill())
	server.Eventually("the run is removed", func() bool { return server.States() == "a=running" })

	h.With("SBX_HOST=ssh://127.0.0.1/no/sbx").Refused(1, "cannot reach sbx on 127.0.0.1", "ls")
	h.With("SBX_HOST=server").Refused(2, "ssh://USER@HOST", "ls")
	if _, err := os.Stat(filepath.Join(laptop.Home, "daemon.lock")); err == nil {
		t.Error("the client has started a daemon of its own")
	}
}
