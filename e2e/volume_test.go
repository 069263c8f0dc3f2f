package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func volumesOf(h *rig.Host) string {
	var words []string
	for _, v := range rig.JSON[[]api.Volume](h, "volume", "ls") {
		words = append(words, v.Name+"="+v.Workspace+v.Problem)
	}
	return strings.Join(words, " ")
}

func TestVolumes(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	repo := h.Repo("app", map[string]string{"file": "tracked\n", ".gitignore": "cache\n"})
	h.Sbx("volume", "create", "data", "--size", "256M")
	h.Sbx("volume", "create", "cache")
	h.Sbx("create", "a", "--repo", repo, "--volume", "data:/srv/data/", "--volume", "cache:/workspace/app/cache")
	h.Expect("a", "ls -A /srv/data; echo one >/srv/data/log; echo kept >cache/file; cat file; git status -s", "tracked")
	h.Expect("a", "dd if=/dev/zero of=/srv/data/big bs=1M count=300 conv=fsync 2>/dev/null || echo full; rm /srv/data/big", "full")
	rig.Equal(t, "volumes", volumesOf(h), "cache=a data=a")
	h.Refused(1, "in use by a", "create", "b", "--volume", "data:/data")
	h.Refused(1, "in use by a", "volume", "rm", "data")

	// A fork has a copy, and its processes.
	startCounter(h, "a")
	h.Sbx("snapshot", "a", "s")
	h.Sbx("fork", "a", "b")
	expectCount(h, "b", 1)
	h.Expect("b", "echo fork >>/srv/data/log; cat /srv/data/log", "one\nfork")
	rig.Equal(t, "the fork's first mount", h.Info("b").Volumes[0], api.Mount{Path: "/srv/data"})
	h.Sbx("rm", "b")
	h.Sh("a", "echo two >>/srv/data/log; echo later >~/file")
	h.Sbx("pause", "a")
	expectCount(h, "a", 1)

	if r := h.Try("snapshot", "restore", "a", "s"); r.Code != 0 || !strings.Contains(r.Stderr, "gets the volume") {
		t.Fatal(r)
	}
	h.Expect("a", "ls ~; cat /srv/data/log; echo unsynced >>/srv/data/log", "one\ntwo")
	h.Arm("volume-returning", "kill")
	rig.Equal(t, "the removal", h.Try("rm", "a").Code, 1)
	rig.Equal(t, "volumes", volumesOf(h), "cache= data=")
	for _, action := range []string{"fail", "kill"} {
		h.Arm("volume-lent", action)
		rig.Equal(t, "the create", h.Try("create", "b", "--volume", "data:/data").Code, 1)
		rig.Equal(t, "volumes", volumesOf(h), "cache= data=")
	}
	rig.Equal(t, "what outlived it", h.Sbx("run", "-v", "data:/d", "-v", "cache:/c", "--", "cat", "/d/log", "/c/file"), "one\ntwo\nunsynced\nkept")

	for cause, mount := range map[string]string{"NAME:PATH": "/host:/data", "cannot be at": "data:/proc/x", "would hold the checkout": "data:/workspace"} {
		h.Refused(2, cause, "create", "--repo", repo, "--volume", mount)
	}
	h.Refused(2, "overlap", "create", "-v", "data:/a", "-v", "cache:/a/b")
	h.Refused(1, "no volume named", "create", "-v", "none:/a")
	h.Sbx("volume", "rm", "data", "cache")
	rig.Equal(t, "the snapshot's copy", h.Sbx("run", "--from", "s", "--", "cat", "/srv/data/log"), "one")
	expectNothingLeft(h)
}

func TestRescue(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a")
	h.Sh("a", "echo early >~/one")
	h.Sbx("snapshot", "a", "s")
	h.Sh("a", "echo late >~/two; sync")
	h.Sbx("stop", "a")
	expectIn(h, h.Sbx("doctor", "--state"), "ok  workspace a", "ok  snapshot s")

	h.WriteFiles(filepath.Join(h.Home, "workspaces/a"), map[string]string{"workspace.json": "", "machine/machine.new": "{"})
	rig.Must(t, os.Rename(filepath.Join(h.Home, "workspaces/a/machine/machine.new"), filepath.Join(h.Home, "workspaces/a/machine/machine.json")))
	disk, err := os.ReadDir(filepath.Join(h.Home, "snapshots/s/machine/disk"))
	rig.Must(t, err)
	rig.Must(t, os.Remove(filepath.Join(h.Home, "snapshots/s/machine/disk", disk[0].Name())))
	r := h.Try("doctor", "--state")
	rig.Equal(t, "the exit code", r.Code, 1)
	expectIn(h, r.Stdout, "fail  workspace a", "sbx create a-rescue --rescue a", "fail  snapshot s")

	h.Refused(1, "is broken", "start", "a")
	h.Sbx("create", "a-rescue", "--rescue", "a")
	h.Sbx("cp", "a-rescue:/rescue/home/dev", "saved")
	rig.Equal(t, "the files", readText(t, h.Dir, "saved/one")+readText(t, h.Dir, "saved/two"), "early\nlate\n")
}

func TestAForkCopiesNoVolume(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("volume", "create", "data", "--size", "256M")
	h.Sbx("create", "a", "--memory", "256M", "--volume", "data:/data")
	// Past the guest's cache, which is memory that a capture has to save.
	const write = "dd if=/dev/urandom of=/data/file bs=1M oflag=direct conv=notrunc status=none count="
	h.Sh("a", write+"100")
	h.Sbx("snapshot", "a", "s")
	h.Sh("a", write+"10")
	sum, before := h.Sh("a", "dd if=/data/file bs=1M count=11 iflag=direct status=none | cksum"), rig.JSON[api.Usage](h, "df").StateBytes
	h.Sbx("fork", "a", "b")
	if added := rig.JSON[api.Usage](h, "df").StateBytes - before; added > 64e6 {
		t.Errorf("the fork added %d bytes", added)
	}
	h.Sh("a", "echo parent >/data/file")
	h.Expect("b", "head -c 11M /data/file | cksum", sum)
	h.Sbx("rm", "a")
	h.Sbx("doctor", "--state")
	rig.Equal(t, "the volume", h.Sbx("run", "-v", "data:/d", "--", "cat", "/d/file"), "parent")
}
