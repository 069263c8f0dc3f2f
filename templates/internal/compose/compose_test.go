package compose

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"sbx/internal/base/image"
	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

const top = "/src/project"

// files are those of a repository at top.
type files map[string]string

func (f files) Read(name string) (string, error) {
	if text, ok := f[f.Title(name)]; ok {
		return text, nil
	}
	return "", problem.New(problem.NotFound, "there is no %s", name).Next("add it")
}
func (f files) IsDir(name string) bool   { return name == top }
func (f files) Title(name string) string { return strings.TrimPrefix(name, top+"/") }

type planned struct {
	*Plan
	warnings []string
	builds   []Build
	pulls    []string
}

func plan(f files, source Source) (p planned, err error) {
	source.Files, source.Warn = f, func(text string) { p.warnings = append(p.warnings, text) }
	if source.Paths == nil {
		source.Paths = []string{top}
	}
	project, err := Load(context.Background(), source)
	if err != nil {
		return p, err
	}
	img := &image.Image{ID: "id", Tar: "/nowhere/root.tar", Config: image.Config{User: "app", Workdir: "/srv", Env: []string{"A=image", "PATH=/bin"}}}
	p.Plan, err = project.Plan(context.Background(), Tools{
		Checkout: "/workspace/project", CheckoutSource: top,
		Pull: func(_ context.Context, ref string) (*image.Image, error) {
			p.pulls = append(p.pulls, ref)
			return img, nil
		},
		Build: func(_ context.Context, b Build) (*image.Image, error) {
			p.builds = append(p.builds, b)
			return img, nil
		},
		Bind: func(name string) (string, string, error) {
			if rest, ok := strings.CutPrefix(name, top); ok {
				return "/workspace/project" + rest, "", nil
			}
			return "", "it is outside", nil
		},
	})
	return p, err
}

func mustPlan(t *testing.T, f files, source Source) planned {
	t.Helper()
	p, err := plan(f, source)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func (p planned) service(name string) agentproto.Service {
	return p.Services[slices.IndexFunc(p.Services, func(s agentproto.Service) bool { return s.Name == name })]
}

func (p planned) names() (names []string) {
	for _, s := range p.Services {
		names = append(names, s.Name)
	}
	return names
}

func expect(t *testing.T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
}

const plain = "image: i, command: [run]"

func TestOverridesProfilesAndVariables(t *testing.T) {
	f := files{
		"compose.yaml": `
version: "3.9"
x-common: &common {image: "app:${TAG:-1}", command: "serve --name 'a b'", restart: "on-failure:3"}
services:
  web:
    <<: *common
    env_file: [web.env, {path: missing.env, required: false}]
    environment: {B: file, PASSED: null, UNSET: null, CASH: $$5}
    ports: ["8000:80"]
    depends_on: {db: {condition: service_healthy}}
  db:
    <<: *common
    healthcheck: {test: pg_isready, interval: 2s}
  debug: {<<: *common, profiles: [debug], privileged: true}
`,
		"compose.override.yaml": "services:\n  web:\n    ports: !override ['9000:80']\n    user: root\n",
		".env":                  "TAG=2\nPASSED=from .env\n",
		"web.env":               "A=\"tag ${TAG}\" # a comment\nB=env file\n",
	}
	p := mustPlan(t, f, Source{})
	expect(t, "order", p.names(), "[db web]")
	expect(t, "pulls", p.pulls, "[app:2]")
	expect(t, "warnings", p.warnings, "[]")
	web := p.service("web")
	expect(t, "argv", fmt.Sprintf("%q", web.Argv), `["serve" "--name" "a b"]`)
	expect(t, "env", web.Env, "[A=tag 2 B=file CASH=$5 PASSED=from .env PATH=/bin]")
	expect(t, "the rest", []any{web.User, web.Workdir, web.Ports, web.Restart, web.MaxRestarts, web.DependsOn}, "[root /srv [{9000 80}] on-failure 3 [{db service_healthy false}]]")
	expect(t, "health check", *p.service("db").HealthCheck, fmt.Sprint(agentproto.HealthCheck{
		Argv: []string{"/bin/sh", "-c", "pg_isready"}, Interval: 2 * time.Second, Timeout: 30 * time.Second, StartInterval: 5 * time.Second, Retries: 3,
	}))

	p = mustPlan(t, f, Source{Paths: []string{top + "/compose.yaml"}, Profiles: []string{"debug", "typo"}, Env: map[string]string{"TAG": "3"}})
	expect(t, "with a profile", []any{p.names(), p.pulls, p.service("web").Ports}, "[[db debug web] [app:3] [{8000 80}]]")
	expect(t, "warnings", strings.Join(p.warnings, "\n"), `compose.override.yaml is not used: name it with a second --compose, or name the directory
no service has the profile "typo"
compose.yaml, line 14: services.debug.privileged is not honoured: root in a service has all that root in the workspace has`)

	expect(t, "a service that is named", mustPlan(t, f, Source{Services: []string{"debug"}}).names(), "[debug]")
	expect(t, "with what it needs", mustPlan(t, f, Source{Services: []string{"web"}}).names(), "[db web]")
	expect(t, "COMPOSE_PROFILES", mustPlan(t, f, Source{Env: map[string]string{"COMPOSE_PROFILES": "debug"}}).names(), "[db debug web]")
}

func TestWhatIsNotHonouredIsAWarningWithItsLine(t *testing.T) {
	p := mustPlan(t, files{"compose.yaml": `services:
  a:
    image: i
    command: echo $NOBODY ${SOMEBODY:-}
    no_such_key: 1
    build: {context: ., ssh: [default]}
    deploy:
      resources: {limits: {memory: 1g}}
    ports:
      - 80:80
      - 53:53/udp
    volumes:
      - ./src:/src
      - /etc/ssl:/ssl
networks:
  back: {internal: true, driver: bridge}
`}, Source{})
	var got []string
	for _, w := range p.warnings {
		got = append(got, strings.Join(strings.Fields(w)[1:4], " "))
	}
	expect(t, "warnings", strings.Join(got, "\n"), `line 4: NOBODY
line 5: services.a.no_such_key
line 6: services.a.build.ssh
line 8: services.a.deploy.resources
line 16: networks.back.internal
line 14: services.a.volumes
line 11: services.a.ports`)
}

func TestNetworksAndMounts(t *testing.T) {
	p := mustPlan(t, files{"compose.yaml": `services:
  app:
    build: {context: ./app, args: {V: "1"}}
    image: mine
    network_mode: service:db
    volumes: ["..:/workspaces:cached", "gems:/gems"]
  db: {` + plain + `}
  worker:
    image: mine:latest
    command: work
    container_name: jobs
    networks: {default: {aliases: [queue]}}
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["/app/node_modules", ".:/app:ro", "gems:/gems"]
    secrets: [key]
    develop: {watch: [{path: ./lib, action: sync, target: /opt/lib, ignore: [.venv/]}]}
  cut: {` + plain + `, network_mode: none}
volumes: {gems: null}
secrets: {key: {file: ./key.txt}}
`, "key.txt": "open sesame"}, Source{Main: "app"})
	app, worker := p.service("app"), p.service("worker")
	expect(t, "builds", p.builds, "[{/src/project/app /src/project/app/Dockerfile   map[V:1] map[]}]")
	expect(t, "pulls", p.pulls, "[i]")
	expect(t, "addresses", []any{app.Address, p.service("db").Address, worker.Address, p.service("cut").Address.IsValid()},
		fmt.Sprint([]any{link.ServicesRouter, link.ServicesRouter, link.ServicesRouter.Next(), false}))
	expect(t, "names", []any{worker.Names, worker.ExtraHosts}, "[[worker jobs queue] ["+link.ServicesRouter.String()+"\thost.docker.internal]]")
	expect(t, "roots", []string{app.Root, worker.Root}, "[ /var/lib/sbx/roots/worker]")
	var mounts []string
	for _, m := range slices.Concat(app.Mounts, worker.Mounts) {
		source, _, _ := strings.Cut(m.Source, "@")
		mounts = append(mounts, strings.TrimSpace(fmt.Sprintln(m.Kind, source, m.Target, m.ReadOnly, string(m.Data)+strings.Join(m.Keep, ""))))
	}
	expect(t, "mounts", strings.Join(mounts, "\n"), `volume /var/lib/sbx/volumes/gems /gems false
bind /workspace/project /workspaces/project false
bind /workspace/project /app true
volume /var/lib/sbx/volumes/gems /gems false
sync /workspace/project/lib /opt/lib false .venv
file  /run/secrets/key true open sesame
volume /var/lib/sbx/volumes/worker /app/node_modules false`)
}

func TestIncludeAndExtends(t *testing.T) {
	p := mustPlan(t, files{
		"compose.yaml":        "include: [infra/compose.yaml]\nservices:\n  web: {extends: {file: shared/base.yaml, service: base}}\n",
		"shared/base.yaml":    "services:\n  base: {extends: {file: deeper.yaml, service: root}, volumes: ['./conf:/conf']}\n",
		"shared/deeper.yaml":  "services:\n  root: {" + plain + "}\n",
		"infra/compose.yaml":  "services:\n  db: {image: 'db:${V}', command: run, env_file: db.env, volumes: ['./init:/init']}\n",
		"infra/.env":          "V=7\n",
		"infra/db.env":        "B=infra\n",
		"infra/unrelated.txt": "",
	}, Source{})
	expect(t, "services", []any{p.names(), p.pulls, p.warnings}, "[[db web] [db:7 i] []]")
	expect(t, "paths", []any{p.service("web").Mounts[0].Source, p.service("db").Mounts[0].Source, p.service("db").Env},
		"[/workspace/project/shared/conf /workspace/project/infra/init [A=image B=infra PATH=/bin]]")
}

func TestAProjectReadsNoFileOfTheHost(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"other.yaml": "services: {a: {image: LEAKED, command: run}}", ".env": "V=LEAKED"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	climb := strings.Repeat("../", 12) + dir
	for _, text := range []string{
		"include: [DIR/other.yaml]",
		"include: ['${NONE:-DIR}/other.yaml']",
		"x: &x {include: [{path: [DIR/other.yaml]}]}\n<<: *x",
		"include: [{path: uses.yaml, env_file: DIR/.env}]",
		"include: [{path: uses.yaml, project_directory: DIR}]",
		"services: {b: {extends: {file: DIR/other.yaml, service: a}}}",
		"services: {b: {" + plain + ", env_file: DIR/.env}}",
		"services: {b: {" + plain + ", label_file: DIR/.env, profiles: [p], env_file: [{path: DIR/.env, required: false}]}}",
		"services: {b: {" + plain + ", secrets: [s]}}\nsecrets: {s: {file: DIR/.env}}",
		"services: {b: {" + plain + "}}\n---\ninclude: [DIR/other.yaml]",
	} {
		for _, to := range []string{dir, climb} {
			source := Source{}
			if strings.Contains(text, "profiles") {
				source.Services = []string{"b"}
			}
			p, err := plan(files{"compose.yaml": strings.ReplaceAll(text, "DIR", to), "uses.yaml": "services: {a: {image: 'i${V}', command: run}}"}, source)
			if got := fmt.Sprint(p.Plan, p.pulls, p.warnings, err); strings.Contains(got, "LEAKED") || err != nil && !problem.Is(err, problem.NotFound) {
				t.Errorf("%s: %s", text, got)
			}
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	bomb := "a: &a [x,x,x,x,x,x,x,x]\n"
	for c := 'b'; c < 'k'; c++ {
		bomb += fmt.Sprintf("%c: &%[1]c [%s]\n", c, strings.Repeat("*"+string(c-1)+",", 8))
	}
	for text, want := range map[string]string{
		"services:\n  a:\n\timage: i": "compose.yaml, line 3",
		"- a":                         "must be a mapping",
		"services:\n  a: {}\n  a: {}": "line 3: a is already on line 2",
		"services:\n  a:\n    image: i\n    ports: 80":                                          "compose.yaml, line 4: services.a.ports",
		"services:\n  a:\n    command: run":                                                     "compose.yaml, line 2",
		"services:\n  a:\n    image: i":                                                         "services.a.command is missing",
		"services:\n  a:\n    image: ${V:?say which}":                                           "say which",
		"services:\n  a: {image: i, depends_on: [b]}":                                           `"b"`,
		"services:\n  ..: {" + plain + "}":                                                      "cannot name a service",
		"services:\n  a: {build: 'https://example.com/x'}":                                      "remote context",
		"services:\n  a: {" + plain + ", env_file: gone}":                                       "line 2: services.a.env_file cannot be read",
		"services:\n  a: {" + plain + ", profiles: [p]}":                                        "no service to run",
		"services:\n  a: {" + plain + ", tmpfs: /}":                                             "cannot mount anything at /",
		"services:\n  a: {" + plain + ", ports: ['1:2']}\n  b: {" + plain + ", ports: ['1:3']}": "line 3: services.b.ports publishes 1, and so does a",
		"services:\n  a: {image: i, depends_on: [b]}\n  b: {image: i, depends_on: [a]}":         "cycle",
		"services:\n  a: {image: i, network_mode: 'service:a'}":                                 "cycle",
		"include: [compose.yaml]":                                                               "cycle",
		"a: &a [*a]":                                                                            "nested more than",
		bomb:                                                                                    "more than 200000 values",
	} {
		_, err := plan(files{"compose.yaml": text}, Source{})
		if described, ok := errors.AsType[*problem.Error](err); !ok || described.Hint == "" || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sbx-compose") {
			t.Errorf("%q: got %v, want %q and a next step", text, err, want)
		}
	}
}

// The library reads a copy that has been written again, in which no text may have changed.
func TestAnyTextReachesAService(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.OneOf(rapid.StringMatching(`[ \n\t:#'"&*!|>$a-c0-9.\\-]{0,12}`), rapid.SampledFrom([]string{"true", "no", "null", "010", "1e3", "~", "<<", "é"})).Draw(t, "text")
		style := rapid.SampledFrom([]yaml.Style{yaml.DoubleQuotedStyle, yaml.SingleQuotedStyle, yaml.LiteralStyle}).Draw(t, "style")
		value, _ := yaml.Marshal(map[string]any{"services": map[string]any{"a": map[string]any{
			"image": "i", "command": []any{"run", &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: style, Value: strings.ReplaceAll(want, "$", "$$")}},
		}}})
		var written struct {
			Services map[string]struct{ Command []string }
		}
		if yaml.Unmarshal(value, &written) != nil {
			t.Skip("the encoder cannot write that text in that style")
		}
		want = strings.ReplaceAll(written.Services["a"].Command[1], "$$", "$")
		p, err := plan(files{"compose.yaml": string(value)}, Source{})
		if err != nil || p.Services[0].Argv[1] != want {
			t.Fatalf("%s: got %v, %v", value, p.Plan, err)
		}
	})
}

func FuzzLoad(f *testing.F) {
	f.Add("services:\n  a: &a {image: i, command: run, ports: ['1-2:3-4'], volumes: ['.:/a']}\n  b: {<<: *a, extends: a, ports: !reset []}")
	f.Add("include: [{path: [1], env_file: {}}]")
	f.Add("services: {a: {extends: {file: [], service: {}}}}")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := plan(files{"compose.yaml": text}, Source{}); problem.Is(err, problem.Internal) {
			t.Errorf("%q gives an error with no code: %v", text, err)
		}
	})
}
