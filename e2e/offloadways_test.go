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

func putAway(h *rig.Host, name string) {
	h.T.Helper()
	h.Sbx("pause", name)
	h.Sbx("offload", name)
}

func TestEveryWayIntoAnOffloadedWorkspace(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	server := tests3.New(t)
	h, way := storeHost(t, server, "ways")
	repo := h.Repo("project", map[string]string{"README": "hello"})
	h.Sbx("volume", "create", "v", "--size", "256M")
	h.Sbx("create", "api", "--memory", "256M", "--repo", repo, "--volume", "v:/data")
	h.Sh("api", "git checkout -qb topic; git -c user.name=T -c user.email=t@example.com commit -q --allow-empty -m Unpushed; echo kept >/data/file; "+livedIn)
	step := func(name string, run func(t *testing.T, h *rig.Host)) {
		t.Run(name, func(t *testing.T) {
			putAway(h.In(t), "api")
			run(t, h.In(t))
		})
	}
	step("what only looks leaves it in the store", func(t *testing.T, h *rig.Host) {
		view := h.Terminal(h.Command())
		view.Await("offloaded")
		view.Type("q")
		view.Wait()
		for _, look := range []string{"ls", "info api", "logs api", "df", "ports api", "audit api", "prune", "doctor --state"} {
			h.Sbx(strings.Fields(look)...)
		}
		h.Refused(1, "exists nowhere else", "rm", "api")
		if h.Info("api").Offloaded == "" {
			t.Fatal("it came back")
		}
	})
	step("a release refuses it", func(t *testing.T, h *rig.Host) {
		h.Sbx("daemon", "stop")
		old := h.With()
		old.Program = rig.Release(t, "6d145a96eab30006eb9b4658ede4b227e6a1ce30")
		defer old.Sbx("daemon", "stop")
		const newer = "newer sbx"
		for use, cause := range map[string]string{
			"start api": newer, "stop api": newer, "snapshot api s": newer, "fork api child": newer, "rm api": newer,
			"volume rm v": "in use", "create rescue --rescue api": "no disk",
		} {
			old.Refused(1, cause, strings.Fields(use)...)
		}
		old.Sbx("prune")
	})
	step("ssh", func(t *testing.T, h *rig.Host) {
		h.WriteFiles(h.Dir, map[string]string{"ssh.conf": h.Sbx("ssh-config") + "\n"})
		rig.Equal(t, "its process", h.Output(h.Tool(rig.Need(t, "ssh"), "-F", "ssh.conf", "sbx-api", itsProcess)), "sleep 7777 ")
	})
	step("git pull", func(t *testing.T, h *rig.Host) {
		pull := h.Command("git", "pull", "api")
		pull.Dir = repo
		h.Output(pull)
		if log := h.Git(repo, "log", "--all", "--format=%s"); !strings.Contains(log, "Unpushed") {
			t.Fatalf("the host has %q", log)
		}
	})
	step("a rescue of its disk", func(_ *testing.T, h *rig.Host) {
		h.Sbx("create", "disk", "--memory", "256M", "--rescue", "api")
		h.Expect("disk", "sudo tail -c 4 /rescue/home/dev/sparse", "end")
		h.Sbx("rm", "--force", "disk")
	})
	step("a rescue of its volume needs no store", func(_ *testing.T, h *rig.Host) {
		way.Refuse(true)
		defer way.Refuse(false)
		h.Sbx("create", "named", "--memory", "256M", "--rescue", "volume:v")
		h.Expect("named", "sudo cat /rescue/file", "kept")
		h.Sbx("rm", "--force", "named")
	})
	step("a rescue of a fork's copy of a volume", func(_ *testing.T, h *rig.Host) {
		h.Sbx("fork", "api", "child")
		putAway(h, "child")
		h.Sbx("create", "copy", "--memory", "256M", "--rescue", "child/volume-0")
		h.Expect("copy", "sudo cat /rescue/file", "kept")
		h.Sbx("rm", "--force", "copy")
	})
	step("a check reads the volume that stayed", func(t *testing.T, h *rig.Host) {
		files, _ := filepath.Glob(filepath.Join(h.Home, "workspaces/api/machine/disk/volume-0/*"))
		for _, file := range files {
			if filepath.Ext(file) != ".json" {
				rig.Must(t, os.RemoveAll(file))
			}
		}
		if r := h.Try("doctor", "--state"); r.Code == 0 || !strings.Contains(r.Stdout, "in its volume at") {
			t.Fatal(files, r)
		}
	})
}

// A command may have been pointed at a scratch server that has a bucket of the same name.
func TestATimerOffloadsToTheDaemonsServerAlone(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	server := tests3.New(t)
	h, _ := storeHost(t, server, "timer")
	other := server.Proxy(t)
	h.Sbx("create", "api", "--memory", "256M")
	h.Sbx("pause", "api")
	h.With(tests3.EnvFor(other.URL)...).Sbx("store", "ls")
	other.Reset()
	h.Sbx("ttl", "api", "--offload-after", "1s")
	h.Eventually("it is offloaded", func() bool { return h.Info("api").Offloaded != "" })
	rig.Equal(t, "what the other server got", other.Moved(), 0)
}

func TestAMistypedKeyDoesNotReplaceTheOneThatAnOffloadNeeds(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	server := tests3.New(t)
	const store = "s3://" + tests3.Bucket
	h := rig.New(t, append(server.Env(), "AWS_SECRET_ACCESS_KEY=wrong")...)
	h.Sbx("create", "api", "--memory", "256M")
	h.Sbx("pause", "api")
	h.With(server.Env()...).Sbx("offload", "api", "--store", store)
	h.Refused(1, "refuses the credentials", "store", "ls", store)
	h.Sbx("resume", "api")
}

func TestWhatTokensAndTenantsHaveOfAStore(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	server := tests3.New(t)
	const store = "s3://" + tests3.Bucket + "/team"
	s := visited(t, append(server.Env(), "SBX_STORE="+store, "SBX_MEMORY=256M")...)
	bearer := func(name string, scope ...string) *rig.Host {
		token := s.Operator.Sbx(append([]string{"token", "create", name}, scope...)...)
		return s.Operator.With("SBX_HOST="+s.API[0], "SBX_TOKEN="+token, "AWS_SECRET_ACCESS_KEY=unused")
	}
	acme, bolt, plain := bearer("a", "--tenant", "acme"), bearer("b", "--tenant", "bolt"), bearer("p")
	reader, narrow := bearer("r", "--tenant", "acme", "--read-only"), bearer("n", "--tenant", "acme", "--workspace", "other")
	acme.Sbx("create", "api")
	acme.Sh("api", "echo mine >~/file")
	if env := acme.Sh("api", "env; sudo cat /proc/1/environ"); strings.Contains(env, tests3.SecretKey) {
		t.Fatal("the guest has the store's key")
	}
	acme.Sbx("snapshot", "api", "s")
	exported := rig.JSON[api.Sent](acme, "snapshot", "export", "s", store+"/tenants/acme/").Address
	putAway(acme, "api")
	offload := acme.Info("api").Offloaded

	for _, other := range []*rig.Host{bolt, plain, s.In("bolt")} {
		rig.Equal(t, "what another lists", other.Sbx("store", "ls", "-q"), "")
	}
	for h, uses := range map[*rig.Host][]string{
		bolt:         {"store ls " + store, "store ls " + store + "/tenants/acme", "snapshot import " + exported, "store rm " + exported, "store rm --force " + offload, "store prune " + store},
		s.In("bolt"): {"snapshot import " + exported, "store adopt " + offload, "store rm --force " + offload},
		plain:        {"store ls " + store + "/tenants/acme", "snapshot import " + exported, "store adopt " + offload},
		acme:         {"snapshot export s " + store + "/", "store rm --force " + offload, "snapshot import " + offload},
		reader:       {"offload api --back", "store rm " + exported, "store prune", "snapshot export s " + exported},
		narrow:       {"store ls", "snapshot import " + exported, "store rm " + exported},
	} {
		for _, use := range uses {
			h.Refused(1, "token", strings.Fields(use)...)
		}
	}
	acme.Refused(1, "may not use this route", "store", "backup", "api")
	narrow.Refused(1, "no workspace named", "offload", "api", "--back")
	acme.Sbx("store", "prune")
	acme.Expect("api", "cat ~/file", "mine")
	logs, _ := filepath.Glob(filepath.Join(s.Operator.Home, "tenants/*/state/daemon.log"))
	for _, log := range append(logs, filepath.Join(s.Operator.Home, "daemon.log")) {
		if strings.Contains(readText(t, log), tests3.SecretKey) {
			t.Errorf("%s has the store's key", log)
		}
	}
}
