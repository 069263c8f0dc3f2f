package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/internal/testkit/testcache"
	"sbx/internal/testkit/testforge"
	"sbx/internal/testkit/testimage"
	"sbx/internal/testkit/tests3"
	"sbx/pkg/api"
)

// A sharedHost is an operator whose daemon keeps one TCP port through restarts.
type sharedHost struct {
	*rig.Host
	url string
}

func share(h *rig.Host) sharedHost {
	address := "127.0.0.1:" + freePort(h.T)
	h.Env = append(h.Env, "SBX_API_LISTEN="+address)
	return sharedHost{h, "http://" + address}
}

// tenant makes one, and gives a person on another machine who has its token.
func (h sharedHost) tenant(name string, flags ...string) *rig.Host {
	h.Sbx(append([]string{"tenant", "create", name}, flags...)...)
	h.T.Cleanup(func() {
		h.Sbx("tenant", "rm", "--force", "--ignore-missing", name)
		h.Eventually("the tenant's processes have gone", func() bool { return len(h.processesOf(name)) == 0 })
	})
	return h.bearer(name, "--tenant", name)
}

func (h sharedHost) bearer(token string, flags ...string) *rig.Host {
	return rig.New(h.T, "SBX_HOST="+h.url, "SBX_TOKEN="+h.Sbx(append([]string{"token", "create", token}, flags...)...))
}

func (h sharedHost) processesOf(tenant string) []rig.Process {
	theirs := *h.Host
	theirs.Home = filepath.Join(h.Home, "tenants", tenant, "state")
	return theirs.Processes()
}

func (h sharedHost) daemonOf(tenant string) (daemon rig.Process) {
	all := h.processesOf(tenant)
	if at := slices.IndexFunc(all, rig.Process.IsDaemon); at >= 0 {
		daemon = all[at]
	}
	return daemon
}

func ownerOf(t testing.TB, path string) int {
	info, err := os.Stat(path)
	rig.Must(t, err)
	return int(info.Sys().(*syscall.Stat_t).Uid)
}

func TestTenants(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	// Nobody else can run the program, or reach it.
	h.Program = filepath.Join(h.Dir, "user", "sbx")
	h.Output(h.Tool("install", "-m", "700", rig.Binary(), h.Program))
	keepTenantsApart(t, h, os.Geteuid() == 0)
}

func TestTenantsOfAnOrdinaryUser(t *testing.T) {
	rig.Long(t)
	if os.Geteuid() != 0 {
		t.Skip("TestTenants has run as an ordinary user")
	}
	t.Parallel()
	rig.New(t).Sbx("run", "--", "true") // builds the template
	dir := shortDir(t)
	h := rig.NewAt(t, dir+"/state", "SBX_CACHE="+dir+"/cache", "HOME="+dir, "SBX_FAULTS=")
	h.Output(h.Tool("sh", "-ec", `mkdir -p "$1/cache/templates"; cp -r "$2"/templates/base-*/ "$1/cache/templates"; install "$3" "$1/program"
		printf '#!/bin/sh\nexec setpriv --reuid 65533 --regid 65533 --clear-groups %s "$@"\n' "$1/program" >"$1/sbx"; chmod +x "$1/sbx"; chown -R 65533:65533 "$1"`,
		"sh", dir, string(testcache.Dir(t)), rig.Binary()))
	h.Program = dir + "/sbx"
	keepTenantsApart(t, h, false)
}

// A pod's root may not mount, except in a user namespace.
func TestTenantsOfARootWithFewCapabilities(t *testing.T) {
	rig.Long(t)
	if os.Geteuid() != 0 {
		t.Skip("NOT TESTED: this needs root")
	}
	t.Parallel()
	dir := t.TempDir()
	h := rig.NewAt(t, dir+"/state")
	h.Output(h.Tool("sh", "-ec", `install "$2" "$1/program"; printf '#!/bin/sh\nexec setpriv --no-new-privs --bounding-set %s %s "$@"\n' "$3" "$1/program" >"$1/sbx"; chmod +x "$1/sbx"`,
		"sh", dir, rig.Binary(), "-all,+chown,+dac_override,+fowner,+kill,+setfcap,+setgid,+setuid"))
	h.Program = dir + "/sbx"
	keepTenantsApart(t, h, true)
}

func keepTenantsApart(t *testing.T, host *rig.Host, ownUsers bool) {
	h := share(host)
	h.Env = append(h.Env, "OPERATORS_TOKEN=hidden")
	web, data := h.tenant("web", "--max-workspaces", "5"), h.tenant("data")

	t.Log("two tenants have a workspace of one name, and one sends a repository")
	repo := web.Repo("app", map[string]string{"file": "committed\n"})
	web.WriteFiles(repo, map[string]string{"file": "dirty\n"})
	rig.Must(t, os.Symlink("/etc/hostname", repo+"/link"))
	wait := data.Start(data.Command("create", "api", "--memory", "256M"))
	web.Sbx("create", "api", "--memory", "256M", "--repo", repo, "--dirty", "--label", "team=a")
	if r := wait(); r.Code != 0 {
		t.Fatal(r)
	}
	if logs, _ := filepath.Glob(h.Home + "/tenants/*/cache/templates/*.log"); len(logs) > 0 {
		t.Errorf("a tenant has built its own template: %q", logs)
	}
	web.Expect("api", "cat file; readlink link; ! git fetch -q 2>/dev/null", "dirty\n/etc/hostname")
	data.Expect("api", "ls /workspace/app 2>/dev/null || echo none", "none")
	web.Sbx("snapshot", "api", "saved", "--disk-only")
	rig.Equal(t, "the other's snapshots", data.Sbx("snapshot", "ls", "-q"), "")
	data.Refused(1, "no snapshot", "create", "--from", "saved")
	rig.Equal(t, "the operator's own", h.States(), "")
	rig.Equal(t, "the operator as a tenant", h.With("SBX_TENANT=web").Sh("api", "cat file"), "dirty")
	rig.Equal(t, "used", rig.JSON[api.Tenant](h.Host, "tenant", "info", "web").Used.Workspaces, 1)
	expectIn(web, web.Sbx("tenant", "info"), "1 of 5")
	web.Refused(1, "a tenant may not", "doctor")
	for _, args := range [][]string{{"info", "api", "--json"}, {"audit", "api"}, {"daemon", "status", "--json"}, {"df", "--json"}, {"logs", "api"}} {
		if out := web.Sbx(args...); strings.Contains(out, h.Home) {
			t.Errorf("%q shows a path of the host: %s", args, out)
		}
	}

	t.Log("each has processes of its own, with nothing of the operator's environment")
	users := map[int]bool{}
	for _, name := range []string{"web", "data"} {
		proc := fmt.Sprint("/proc/", h.daemonOf(name).PID)
		users[ownerOf(t, proc)] = true
		if strings.Contains(readText(t, proc, "environ"), "hidden") {
			t.Errorf("the daemon of %s has the operator's variables", name)
		}
	}
	if ownUsers && (len(users) != 2 || users[0]) || !ownUsers && len(users) != 1 {
		t.Errorf("the tenants run as %v", users)
	}

	t.Log("ssh works without the shell's variables, and for as long as the token")
	visitor := h.bearer("visitor", "--tenant", "web", "--workspace", "api")
	editor := withSSH(visitor)
	editor.Host = visitor.With("SBX_TOKEN=", "SBX_HOST=")
	session := editor.cat("sbx-api")
	h.Sbx("token", "rm", "visitor")
	rig.Equal(t, "ssh's exit code", session.wait().Code, 255)
	editor.fails(editor.ssh("sbx-api", "true"), 255, "no valid token")

	holdTokensToTheirScopes(h, web)

	t.Log("a shutdown pauses them, and the next daemon starts theirs unasked")
	h.Sbx("daemon", "stop", "--pause")
	h.Eventually("no process is left", func() bool { return len(h.processesOf("web"))+len(h.processesOf("data")) == 0 })
	h.Sbx("ls")
	h.Eventually("their daemons are back", func() bool { return h.daemonOf("web").PID != 0 && h.daemonOf("data").PID != 0 })
	rig.Equal(t, "states", data.States(), "api=paused")
	reader := h.bearer("reader", "--tenant", "data", "--read-only")
	reader.Refused(125, "read-only", "exec", "api", "--", "true")
	reader.Sbx("audit", "api")
	rig.Equal(t, "states", reader.States(), "api=paused")

	t.Log("a daemon that died is started again, and one that outlived the operator's follows an upgrade")
	h.daemonOf("data").Signal(syscall.SIGKILL)
	data.Expect("api", "hostname", "api")
	before := h.daemonOf("data").PID
	operator := h.Daemon()
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", operator.PID))
	rig.Must(t, err)
	operator.Signal(syscall.SIGKILL)
	h.Output(h.Tool("sh", "-ec", `cp -p "$0" "$0.new"; touch "$0.new"; mv "$0.new" "$0"`, program))
	h.Sbx("ls")
	h.Eventually("it has made way", func() bool { return !slices.Contains([]int{0, before}, h.daemonOf("data").PID) })

	t.Log("removal")
	h.Refused(1, "has 1 workspace", "tenant", "rm", "data")
	data.Expect("api", "hostname", "api")
	h.Sbx("tenant", "rm", "--force", "data")
	data.Refused(1, "no valid token", "ls")
	rig.Equal(t, "tenants", h.Sbx("tenant", "ls", "-q"), "web")
}

// holdTokensToTheirScopes takes a tenant with the workspace api, labelled team=a, and its snapshot saved.
func holdTokensToTheirScopes(h sharedHost, web *rig.Host) {
	a, b := h.bearer("a", "--tenant", "web", "--label", "team=a"), h.bearer("b", "--tenant", "web", "--label", "team=b")
	one := h.bearer("one", "--tenant", "web", "--workspace", "api")
	a.Sbx("fork", "api", "child", "--paused")
	rig.Equal(h.T, "with the label", a.States(), "api=running child=paused")
	rig.Equal(h.T, "with the name", one.States(), "api=running")
	rig.Equal(h.T, "with another label", b.States()+b.Sbx("snapshot", "ls", "-q"), "")
	b.Refused(125, "no workspace named", "exec", "api", "--", "true")
	b.Refused(1, "no snapshot named", "create", "--from", "saved")
	b.Refused(1, "no snapshot named", "snapshot", "rm", "saved")
	b.Refused(1, "is held to", "create", "--label", "team=a")
	a.Refused(1, "is held to", "set", "api", "--label", "team=b")
	a.Refused(1, "stored secret", "egress", "api", "--secret", "SHARED@example.com")
	one.Refused(1, "is held to", "fork", "api")
	one.Refused(1, "is held to", "rename", "api", "other")

	session := startSession(a, "child", "cat")
	session.echoes("in scope")
	web.Sbx("set", "child", "--label", "team=b")
	rig.Equal(h.T, "the exit code of a session that has left the scope", session.wait().Code, 125)
	rig.Equal(h.T, "after a change of the label", a.States()+" "+b.States(), "api=running child=running")
	b.Sh("child", "git reset -q --hard; git clean -qf")
	b.Sbx("rm", "child")
	a.Refused(1, "no removed workspace", "undelete", "child")
	b.Sbx("undelete", "child")
	b.Sbx("rm", "--force", "child")
	rig.Equal(h.T, "a throwaway's output", b.Sbx("run", "--memory", "256M", "--", "echo", "ran"), "ran")
	h.Eventually("the throwaway has gone", func() bool { return web.States() == "api=running" })
}

func TestAnOlderDaemonDoesNotTakeATenantsCallForTheOwners(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Program = rig.Release(t, "6d145a96eab30006eb9b4658ede4b227e6a1ce30")
	h.Sbx("volume", "create", "data", "--size", "256M")
	newer := h.With("SBX_TENANT=web")
	newer.Program = rig.Binary()
	newer.Refused(1, "as_tenant", "volume", "rm", "data")
	rig.Equal(t, "the owner's volumes", h.Sbx("volume", "ls", "-q"), "data")
}

func TestRemovingATenantLeavesNothingInTheStore(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	server := tests3.New(t)
	h := share(rig.New(t, append(server.Env(), "SBX_STORE=s3://"+tests3.Bucket+"/host")...))
	web, address := h.tenant("web"), "s3://"+tests3.Bucket+"/host/tenants/web/saved"
	web.Sbx("create", "api", "--memory", "256M")
	web.Sbx("snapshot", "api", "saved", "--disk-only")
	web.Sbx("snapshot", "export", "saved", address)
	for _, stranger := range []*rig.Host{h.tenant("data"), h.bearer("plain")} {
		if r := stranger.Try("snapshot", "import", address); r.Code == 0 {
			t.Errorf("somebody else has imported it: %s", r)
		}
	}
	web.Sbx("rm", "--force", "api")
	web.Sbx("snapshot", "rm", "saved")
	h.Refused(1, "has work in the store", "tenant", "rm", "web")
	h.Sbx("tenant", "rm", "--force", "web")
	h.tenant("web").Refused(1, "there is nothing at", "snapshot", "import", address)
}

func TestATenantGetsNoneOfTheOperatorsCredentials(t *testing.T) {
	t.Parallel()
	h := share(rig.New(t))
	var asked atomic.Int32
	backend := testforge.Backend(t, h.Dir)
	forge := testforge.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		backend.ServeHTTP(w, r)
	}))
	h.Repo("app", map[string]string{".devcontainer.json": "not JSON"}) // which ends a create that has got it, before any guest
	registry := testimage.NewRegistry(t)
	registry.Intercept(func(http.ResponseWriter, *http.Request) bool { return asked.Add(1) < 0 })
	h.WriteFiles(h.Dir, map[string]string{
		"user/.gitconfig":          "[credential]\nhelper = \"!f() { echo username=me; echo 'password=" + testforge.Token + "'; }; f\"\n",
		"user/.docker/config.json": `{"auths": {"` + registry.Host + `": {"username": "me", "password": "hidden"}}}`,
		"user/.netrc":              "machine 127.0.0.1 login me password " + testforge.Token + "\n",
	})
	web := h.tenant("web")
	expectIn(h.Host, h.Try("create", "--repo", forge+"/private/app").Stderr, ".devcontainer.json")
	asked.Store(0)

	web.Refused(1, "tenant-sources", "create", "--repo", forge+"/app")
	web.Refused(1, "tenant-sources", "create", "--image", registry.Host+"/image")
	web.Refused(1, "the host's keys", "create", "--repo", "ssh://"+strings.TrimPrefix(forge, "http://")+"/app")
	web.Refused(1, "path on the host", "create", "--repo", "file://"+h.Dir+"/app")
	rig.Equal(t, "requests to the host's own servers", asked.Load(), 0)

	h.Sbx("daemon", "stop")
	h.With("SBX_TENANT_SOURCES=127.0.0.1").Sbx("ls")
	registry.RequireLogin("me", "hidden")
	web.Refused(1, "denies access", "create", "--image", registry.Host+"/image")
	h.Refused(1, "was not found", "create", "--image", registry.Host+"/image")
	expectIn(web, web.Try("create", "--repo", forge+"/app").Stderr, ".devcontainer.json")
	if r := web.Try("create", "--repo", forge+"/private/app"); r.Code == 0 || strings.Contains(r.Stderr, ".devcontainer.json") {
		t.Errorf("the tenant has read a private repository: %s", r)
	}
	expectIn(web, web.Try("create", "--repo", strings.Replace(forge, "//", "//me:"+testforge.Token+"@", 1)+"/private/app").Stderr, ".devcontainer.json")
}
