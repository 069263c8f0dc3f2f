package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
	ti "sbx/internal/testkit/testimage"
	"sbx/pkg/api"
)

// serverImage serves /www on port 80 as the user app, and ends at its stop signal.
func serverImage(h *rig.Host) string {
	img := ti.NewRegistry(h.T).Push(h.T, "server:1", ti.New(h.T, v1.Config{
		Env: []string{"PATH=/bin", "FROM_IMAGE=yes"}, User: "app", WorkingDir: "/www", StopSignal: "SIGUSR1", ExposedPorts: map[string]struct{}{"80/tcp": {}},
		Entrypoint: []string{"sh", "-ec"}, Cmd: []string{`trap 'echo $HOSTNAME >>/data/stopped; exit' USR1; echo "serving as $$" >/dev/stdout; httpd -f & wait`},
	}, busyboxLayer(h), ti.Tar(
		ti.File("www/index.html", 0o644, "image\n"), ti.File("www/built/asset", 0o644, "built\n"),
		ti.Dir("data", 0o700).OwnedBy(1234, 2345), ti.File("data/seed", 0o600, "seeded\n").OwnedBy(1234, 2345),
	)))
	forgetLater(h, img)
	return img
}

func serviceStates(h *rig.Host, name string) string {
	var states []string
	for _, s := range rig.JSON[[]api.Service](h, "service", "ls", name) {
		states = append(states, strings.TrimSuffix(fmt.Sprintf("%s=%s,%s", s.Name, s.State, s.Health), ","))
	}
	return strings.Join(states, " ")
}

func inService(h *rig.Host, name, service, script string) string {
	h.T.Helper()
	return h.Sbx("exec", name, "--service", service, "--", "sh", "-ec", script)
}

func TestComposeServices(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "DOCKER_CONFIG=")
	origin, port := outside.Loopback(t)
	outside.Serve(t, origin, nil, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "outside") })
	img := serverImage(h)
	repo := h.Repo("shop", map[string]string{
		"compose.yaml": "\ufeff" + strings.ReplaceAll(`services:
  db:
    image: ${IMAGE}
    volumes: ["data:/data", "./site:/www:ro"]
    healthcheck: {test: "wget -qO- localhost", interval: 1m}
  migrate:
    image: ${IMAGE}
    command: ["wget -qO- db >>/data/migrated"]
    volumes: ["data:/data"]
    depends_on: {db: {condition: service_healthy}}
  web:
    image: ${IMAGE}
    init: true
    restart: unless-stopped
    env_file: web.env
    volumes: ["data:/data"]
    secrets: [key]
    depends_on: {migrate: {condition: service_completed_successfully}, db: {condition: service_started}}
    develop: {watch: [{action: sync, path: web, target: /www}]}
    cap_add: [ALL]
  debug: {image: nowhere.invalid/debug, profiles: [debug]}
volumes: {data: null}
secrets: {key: {file: key.txt}}
`, "\n", "\r\n"),
		"compose.override.yaml": "services:\n  web: {ports: ['8080:80']}\n",
		".env":                  "IMAGE=" + img, "web.env": "GREETING='a $b'\r\n", "key.txt": "sesame",
		"site/index.html": "db\n", "web/index.html": "web\n",
	})
	// The registry is on the host, which takes --trust.
	r := h.Try("create", "w", "--compose", repo, "--image", img, "--trust", "--host-port", port)
	if r.Code != 0 || !strings.Contains(r.Stderr, "compose.yaml, line 20: services.web.cap_add is not honoured") {
		t.Fatal(r)
	}
	const up = "db=running,healthy migrate=exited web=running"
	reachable := func(name, page string) {
		t.Helper()
		rig.Equal(t, "services of "+name, serviceStates(h, name), up)
		h.Expect(name, "wget -qO- db web localhost:8080 web/built/asset", "db\n"+page+"\n"+page+"\nbuilt")
		rig.Equal(t, "from a service", inService(h, name, "web", "wget -qO- db localhost host.sbx.internal:"+port), "db\n"+page+"\noutside")
	}
	reachable("w", "web")
	rig.Equal(t, "in web", inService(h, "w", "web", `echo "$(id -un) $PWD $(hostname) $FROM_IMAGE $GREETING $(cat /run/secrets/key /data/seed /data/migrated)"; test ! -e /workspace`),
		"app /www web yes a $b sesameseeded\ndb")
	rig.Equal(t, "a read-only bind", inService(h, "w", "db", "touch /www/new 2>&1 || :"), "touch: /www/new: Read-only file system")
	rig.Equal(t, "a terminal", h.Sbx("exec", "w", "--service", "db", "-t", "--", "sh", "-c", "test -t 0 && printf yes"), "yes")
	rig.Equal(t, "log", h.Sbx("logs", "w", "--service", "db"), "serving as 1")
	rig.Equal(t, "ports to forward", fmt.Sprint(h.Info("w").ForwardPorts), "[8080]")
	if ports := h.Sbx("ports", "w"); !strings.Contains(ports, "8080") || strings.Contains(ports, "httpd") {
		t.Errorf("only the published port can be reached, and sbx lists:\n%s", ports)
	}
	h.Refused(125, "use one of: db, migrate, web", "exec", "w", "--service", "debug", "--", "true")
	h.Refused(125, "the service migrate does not run: it is exited", "exec", "w", "--service", "migrate", "--", "true")

	// The whole stack is forked, and each copy goes its own way.
	pids := h.Sh("w", "pidof httpd")
	h.Sbx("fork", "w", "child")
	h.Sh("child", "echo edited >web/index.html")
	inService(h, "child", "db", "echo child >/data/seed")
	reachable("child", "edited")
	h.Sbx("pause", "w")
	reachable("w", "web")
	rig.Equal(t, "the parent's volume", inService(h, "w", "web", "cat /data/seed"), "seeded")
	h.Expect("w", "pidof httpd", pids)
	h.Expect("child", "pidof httpd", pids)
	h.Sbx("rm", "--force", "w")

	inService(h, "child", "web", "killall httpd")
	h.Eventually("web is restarted", func() bool {
		web := rig.JSON[[]api.Service](h, "service", "ls", "child")[2]
		return web.Restarts == 1 && web.State == api.ServiceRunning && strings.Count(h.Sbx("logs", "child", "--service", "web"), "serving") == 2
	})
	h.Sbx("service", "stop", "child", "web")
	h.Expect("child", "nc -l -p 8080 & sleep 0.3; kill $! && echo free", "free")
	h.Sbx("service", "start", "child", "web")
	rig.Equal(t, "migrations", inService(h, "child", "web", "cat /data/migrated"), "db")

	h.Sbx("stop", "child")
	reachable("child", "edited")
	rig.Equal(t, "after a boot", inService(h, "child", "db", "cat /data/stopped /data/seed"), "web\nweb\ndb\nchild")
}

func TestComposeNamesAServiceThatFails(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "DOCKER_CONFIG=")
	img := serverImage(h)
	// This project is in no repository.
	h.WriteFiles(h.Dir, map[string]string{"loose/site/index.html": "copied\n", "loose/compose.yaml": strings.ReplaceAll(`services:
  crash: {image: IMG, command: ["echo no password; exit 3"]}
  after: {image: IMG, depends_on: {crash: {condition: service_completed_successfully}}}
  sick: {image: IMG, healthcheck: {test: "echo no tables; exit 1", interval: 100ms, retries: 2}}
  typo: {image: IMG, entrypoint: nosuch}
  late: {image: IMG, command: ["sleep 2; exit 4"]}
  site: {image: IMG, volumes: ["./site:/www"], environment: {KEY: "${TOKEN}"}}
`, "IMG", img)})
	create := []string{"create", "--compose", filepath.Join("loose", "compose.yaml"), "--image", img, "--trust", "--service"}
	h.Refused(1, "the service crash exited with code 3:\n    crash | no password", append(create, "after")...)
	h.Refused(1, "the service sick is unhealthy: its health check exited with code 1: no tables", append(create, "sick")...)
	h.Refused(1, `the service typo cannot start: run "nosuch"`, append(create, "typo")...)
	h.Refused(1, "the service late exited with code 4", append(create, "late")...)
	h.Refused(1, `has no service "other"`, append(create, "other")...)
	rig.Equal(t, "workspaces", h.States(), "")
	rig.Equal(t, "name", h.With("TOKEN=hunter2").Sbx(append(create, "site", "--secret", "TOKEN@api.example.com", "--volume", h.Sbx("volume", "create", "v")+":/workspace/loose/site/kept")...), "loose")
	h.Expect("loose", "echo volume >site/kept/f; wget -qO- site/kept/f; echo $TOKEN", "volume\n"+inService(h, "loose", "site", "echo $KEY"))
	h.Expect("loose", "wget -qO- site; echo edited >site/index.html; wget -qO- site", "copied\nedited")
}
