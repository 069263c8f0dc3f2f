package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/sys/host"
	"sbx/internal/testkit/testcache"
	"sbx/internal/testkit/tests3"
	"sbx/pkg/api"
)

const (
	mib = 1 << 20
	// livedIn leaves a process, a file that cannot be compressed, and one that is nearly all holes.
	livedIn    = `cd; head -c 12M /dev/urandom > data; truncate -s 1G sparse; echo end >> sparse; setsid sleep 7777 >/dev/null 2>&1 </dev/null & echo $! > pid`
	itsFiles   = `cd; md5sum data; stat -c %s sparse; tail -c 4 sparse`
	itsProcess = `cd; tr '\0' ' ' < /proc/$(cat pid)/cmdline`
)

// storeHost has a store of its own, which it reaches through a proxy that can fail.
func storeHost(t *testing.T, server *tests3.Server, prefix string) (*rig.Host, *tests3.Proxy) {
	proxy := server.Proxy(t)
	return rig.New(t, append(tests3.EnvFor(proxy.URL), "SBX_STORE=s3://"+tests3.Bucket+"/"+prefix)...), proxy
}

func objectsIn(t *testing.T, server *tests3.Server, prefix string) []string {
	t.Helper()
	sizes, err := server.Sizes(prefix)
	rig.Must(t, err)
	return slices.Sorted(maps.Keys(sizes))
}

func atMost(t *testing.T, what string, got, limit int64) {
	t.Helper()
	if got > limit {
		t.Fatalf("%s: %d bytes, and at most %d are right", what, got, limit)
	}
}

func TestAStoreInS3(t *testing.T) {
	testcache.Dir(t) // which skips a short run
	// The server holds writes up in its first seconds, so it starts while other tests run.
	server := tests3.New(t)
	t.Parallel()
	const store = "s3://" + tests3.Bucket + "/team"
	a, wayOfA := storeHost(t, server, "team")
	b, wayOfB := storeHost(t, server, "team")
	a.With("TOKEN=hunter2-hunter2").Sbx("create", "api", "--memory", "256M", "--label", "k=v", "--env", "GREETING=hello", "--secret", "TOKEN@api.example.com", "--idle", "7m")
	a.Sh("api", livedIn)
	files := a.Sh("api", itsFiles)
	goesOn := func(h *rig.Host, name string) {
		h.T.Helper()
		h.Expect(name, itsFiles+"; "+itsProcess, files+"\nsleep 7777 ")
	}

	step := func(name string, run func(t *testing.T, a, b *rig.Host)) {
		if !t.Run(name, func(t *testing.T) { run(t, a.In(t), b.In(t)) }) {
			t.FailNow()
		}
	}
	// Only a long run breaks the first transfers.
	broken := rig.Effort(false, true)
	step("an export goes on, and a second sends what changed", func(t *testing.T, a, _ *rig.Host) {
		a.Sbx("snapshot", "api", "one")
		var kept []string
		if broken {
			a.Arm("store-layer-sent", "....................kill")
			a.Try("snapshot", "export", "one", store+"/")
			rig.Equal(t, "the store after a kill", a.Sbx("store", "ls", "-q"), "")
			kept = objectsIn(t, server, "team/.sbx/layers/")
			rig.Equal(t, "what a prune frees", rig.JSON[api.Pruned](a, "store", "prune").FreedBytes, 0)
			wayOfA.Reset()
			wayOfA.Spoil(7)
		}
		first := rig.JSON[api.Sent](a, "snapshot", "export", "one", store+"/")
		rig.Equal(t, "the address", first.Address, store+"/one")
		if again := wayOfA.Touched("PUT", kept); broken && (len(kept) < 20 || len(again) > 0 || wayOfA.Spoiled() == 0) {
			t.Fatalf("of the %d layers that were there, these were sent again: %v; %d requests were spoiled", len(kept), again, wayOfA.Spoiled())
		}
		wayOfA.Reset()
		a.Sh("api", "cd; head -c 1M /dev/urandom > more")
		a.Sbx("snapshot", "api", "two")
		second := rig.JSON[api.Sent](a, "snapshot", "export", "two", store+"/two")
		t.Logf("sent %d bytes, and then %d", first.SentBytes, second.SentBytes)
		atMost(t, "the second export", wayOfA.Moved(), 8*mib)
	})
	step("an import goes on, and a second fetches what changed", func(t *testing.T, _, b *rig.Host) {
		if broken {
			b.Arm("store-layer-fetched", "....................kill")
			b.Try("snapshot", "import", store+"/one")
			rig.Equal(t, "the snapshots after a kill", b.Sbx("snapshot", "ls", "-q"), "")
			wayOfB.Reset()
			wayOfB.Spoil(7)
		}
		rig.Equal(t, "the name", b.Sbx("snapshot", "import", store+"/one"), "one")
		if all := objectsIn(t, server, "team/.sbx/layers/"); broken && len(wayOfB.Touched("GET", all)) > len(all)-20 {
			t.Fatal("the import began again")
		}
		wayOfB.Reset()
		before := rig.JSON[api.Usage](b, "df").StateBytes
		b.Sbx("snapshot", "import", store+"/two")
		atMost(t, "the second import", wayOfB.Moved(), 8*mib)
		atMost(t, "its room on the disk", rig.JSON[api.Usage](b, "df").StateBytes-before, 32*mib)
		b.Sbx("create", "copy", "--from", "two")
		goesOn(b, "copy")
		rig.Equal(t, "the secrets of an import", len(rig.JSON[api.EgressReport](b, "egress", "copy").Secrets), 0)
		b.Sbx("rm", "--force", "copy")
		b.Refused(1, "nothing at", "snapshot", "import", store+"/three")
	})
	step("an offloaded workspace comes back with its processes", func(t *testing.T, a, _ *rig.Host) {
		a.Refused(1, "is running", "offload", "api")
		a.Sbx("pause", "api")
		a.With("AWS_SECRET_ACCESS_KEY=wrong").Refused(1, "refuses the credentials", "offload", "api")
		a.Sbx("offload", "api")
		w := a.Info("api")
		if w.State != api.Paused || !strings.HasPrefix(w.Offloaded, store+"/") || !strings.Contains(a.Sbx("ls"), "offloaded") {
			t.Fatalf("it is %s at %q", w.State, w.Offloaded)
		}
		dir := filepath.Join(a.Home, "workspaces/api/machine")
		atMost(t, "what stays on the disk", host.Allocated(dir), 64<<10)
		if !strings.Contains(readText(t, filepath.Join(dir, "machine.json")), `"format": 2`) {
			t.Fatal("an older sbx would read its record")
		}
		a.Refused(1, "only copy", "store", "rm", "--force", w.Offloaded)
		a.Sbx("store", "prune")
		a.Sbx("rename", "api", "web")
		a.Sbx("rename", "web", "api")
		wayOfA.Refuse(true)
		a.Refused(1, "cannot be brought back", "stop", "api")
		wayOfA.Refuse(false)
		goesOn(a, "api")
		rig.Equal(t, "where it is", a.Info("api").Offloaded, "")
		a.Eventually("its offload has gone", func() bool { return len(objectsIn(t, server, "team/.sbx/workspaces/")) == 0 })
	})
	step("another host adopts a backup", func(t *testing.T, a, b *rig.Host) {
		rig.Long(t)
		disk := rig.JSON[api.Sent](a, "store", "backup", "api", "--disk-only")
		wayOfA.Reset()
		if again := rig.JSON[api.Sent](a, "store", "backup", "api", "--disk-only"); disk.Memory || !again.Unchanged || again.Address != disk.Address || wayOfA.Moved() > 0 {
			t.Fatalf("a backup of the disk, and one with nothing new: %+v, %+v", disk, again)
		}
		// A session does not wait for the layers.
		a.Sh("api", "cd; echo new > more")
		resume := a.Arm("store-layers-sent", "wait")
		finished := a.Start(a.Command("store", "backup", "api"))
		a.AwaitStep("store-layers-sent")
		a.Sh("api", "cd; echo later > more")
		resume()
		address := strings.TrimSpace(finished().Stdout)
		before := a.Info("api")
		rig.Equal(t, "its last backup", before.Backup.Address, address)

		if r := b.Try("store", "adopt", address); r.Code != 0 || !strings.Contains(r.Stderr, "without its secrets") {
			t.Fatalf("with another key: %s", r)
		}
		rig.Equal(t, "a stranger's secrets", len(rig.JSON[api.EgressReport](b, "egress", "api").Secrets), 0)
		rig.Must(t, b.Client().Drop(t.Context(), "api", api.DropRequest{ID: before.ID}))
		rig.Must(t, os.WriteFile(filepath.Join(b.Home, "git.key"), []byte(readText(t, filepath.Join(a.Home, "git.key"))), 0o600))
		w := rig.JSON[api.Workspace](b, "store", "adopt", address)
		if w.ID != before.ID || w.State != api.Paused || w.Offloaded == "" || w.Labels["k"] != "v" || w.IdleMS != before.IdleMS || !w.CreatedAt.Equal(before.CreatedAt) {
			t.Fatalf("adopted %+v from %+v", w, before)
		}
		b.Refused(1, "has that workspace already", "store", "adopt", address, "--as", "twin")
		a.Sbx("store", "rm", address, disk.Address)
		a.Sbx("store", "prune")
		goesOn(b, "api")
		b.Expect("api", "cd; cat more; echo $GREETING", "new\nhello")
		held, _ := filepath.Glob(filepath.Join(b.Home, "secrets/held/*[A-Z0-9]"))
		if len(held) != 1 || !strings.Contains(readText(t, held[0]), "hunter2-hunter2") {
			t.Fatalf("the held secrets are %v", held)
		}
	})
	step("a prune frees all that nothing needs", func(t *testing.T, a, _ *rig.Host) {
		for _, key := range objectsIn(t, server, "team/.sbx/work/") {
			rig.Must(t, server.Delete(key)) // as if the killed export were a day old
		}
		a.Sbx(append([]string{"store", "rm", "--force"}, strings.Fields(a.Sbx("store", "ls", "-q"))...)...)
		a.Sbx("store", "prune")
		rig.Equal(t, "the objects", len(objectsIn(t, server, "team/")), 0)
	})
}
