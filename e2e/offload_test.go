package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/tests3"
	"sbx/pkg/api"
)

func TestEveryUseOfAnOffloadedWorkspace(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	server := tests3.New(t)
	h, way := storeHost(t, server, "uses")
	h.Sbx("volume", "create", "v", "--size", "256M")
	h.Sbx("create", "api", "--memory", "256M", "--volume", "v:/data")
	h.Sh("api", livedIn+"; echo kept > /data/file")
	files := h.Sh("api", itsFiles)
	if env := h.Sh("api", "env; sudo cat /proc/1/environ"); strings.Contains(env, tests3.SecretKey) {
		t.Fatal("the guest has the store's key")
	}
	offload := func() {
		t.Helper()
		h.Sbx("pause", "api")
		h.Sbx("offload", "api")
	}
	goesOn := func(h *rig.Host, name string) {
		t.Helper()
		h.Expect(name, itsFiles+"; cat /data/file; "+itsProcess, files+"\nkept\nsleep 7777 ")
	}

	for _, step := range []string{"store-layers-sent", "offloading", "offloaded"} {
		h.Sbx("pause", "api")
		h.Arm(step, "kill")
		h.Try("offload", "api")
		rig.Equal(t, "after a kill at "+step, h.States(), "api=paused")
		goesOn(h, "api")
	}
	offload()
	h.Arm("recalling", "kill")
	h.Try("resume", "api")
	h.Sbx("doctor", "--state")
	h.Sbx("set", "api", "--label", "k=v", "--on-start", "touch /tmp/started")
	h.Sbx("fork", "api", "child")
	goesOn(h, "child")
	// A fork's copy of a volume goes with it.
	h.Sbx("pause", "child")
	h.Sbx("offload", "child")
	goesOn(h, "child")
	h.Sbx("rm", "--force", "child")
	offload()
	h.Sbx("snapshot", "api", "s")

	h.Sbx("ttl", "api", "--offload-after", "1s")
	h.Eventually("it is offloaded", func() bool { return h.Info("api").Offloaded != "" })
	h.Sbx("ttl", "api", "--offload-after", "off")
	other, _ := storeHost(t, server, "uses")
	other.Sbx("store", "adopt", h.Sbx("store", "backup", "api"))
	goesOn(other, "api")
	other.Sbx("rm", "--force", "api")
	other.Sbx("create", "next", "--volume", "v:/data")
	other.Expect("next", "cat /data/file", "kept")

	// The store loses a layer that only it has.
	h.Sh("api", "head -c 1M /dev/urandom > /tmp/new; cp /tmp/new ~/new")
	before := objectsIn(t, server, "uses/.sbx/layers/")
	offload()
	lost := map[string][]byte{}
	for _, key := range objectsIn(t, server, "uses/.sbx/layers/") {
		if !strings.Contains(strings.Join(before, " "), key) {
			lost[key], _ = server.Get(key)
			rig.Must(t, server.Delete(key))
		}
	}
	if r := h.Try("doctor", "--state"); r.Code == 0 || !strings.Contains(r.Stdout, "missing or damaged") {
		t.Fatal(r)
	}
	h.Refused(1, "missing or damaged", "resume", "api")
	for key, data := range lost {
		rig.Must(t, server.Put(key, data))
	}
	way.Spoil(2)
	goesOn(h, "api")
	way.Reset()

	h.Sbx("stop", "api")
	h.Sbx("offload", "api")
	h.Sbx("resize", "api", "--disk", "30G")
	h.Sbx("rm", "api")
	rig.Equal(t, "who has the volume", rig.JSON[[]api.Volume](h, "volume", "ls")[0].Workspace, "")
	h.Sbx("undelete", "api")
	h.Expect("api", itsFiles+"; cat /data/file", files+"\nkept")
	rig.Equal(t, "its disk", h.Info("api").DiskBytes, 30<<30)
	offload()
	h.Sbx("snapshot", "restore", "api", "s")
	offload()
	h.Sbx("ttl", "api", "--ttl", "1s", "--on-expire", "delete")
	h.Eventually("it has expired", func() bool { return h.States() == "" })
	if kept, _ := filepath.Glob(filepath.Join(h.Home, "snapshots/api-expired-*/machine/memory")); len(kept) != 1 {
		t.Fatal("its expiry kept no snapshot")
	}
}

func TestRmSearchesAnOffloadedWorkspace(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	server := tests3.New(t)
	// Only the commands have the right key.
	h := rig.New(t, append(server.Env(), "AWS_SECRET_ACCESS_KEY=wrong")...)
	h.Sbx("create", "api", "--repo", h.Repo("project", map[string]string{"README": "hello"}))
	h.Sh("api", "echo draft > notes")
	h.Sbx("stop", "api")
	user := h.With("AWS_SECRET_ACCESS_KEY=" + tests3.SecretKey)
	user.Refused(1, "no store is set", "offload", "api")
	user.Refused(1, "not an address", "offload", "api", "--store", "s3://b/../x")
	user.Sbx("offload", "api", "--store", "s3://"+tests3.Bucket)
	rig.Must(t, os.Remove(filepath.Join(h.Home, "workspaces/api/git.json")))
	// The daemon remembers what the offload was made with.
	h.Refused(1, "exists nowhere else", "rm", "api")
}
