package templates

import (
	"bytes"
	"compress/gzip"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sbx/internal/base/image"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	ti "sbx/internal/testkit/testimage"
)

// These builds have no RUN, and so need no guest. The end-to-end tests have the others.

type project struct {
	t     *testing.T
	cache layout.Cache
	Dockerfile
	// steps are those that the last build did not find in the cache.
	steps   []string
	notices string
}

func newProject(t *testing.T, files map[string]string) *project {
	cache, _ := isolate(t)
	system := ti.New(t, v1.Config{Env: []string{"PATH=/bin"}}, ti.Tar(
		ti.File("etc/passwd", 0o644, "app:x:7:8::/:/bin/sh\n"), ti.File("etc/group", 0o644, "staff:x:50:\n"),
		ti.Dir("usr/bin", 0o755), ti.Symlink("bin", "usr/bin"), ti.File("owned", 0o4755, "x").OwnedBy(3, 4)))
	images := map[string]*image.Image{"system": must(builder(cache).Pull(t.Context(), ti.NewRegistry(t).Push(t, "system", system)))}
	p := &project{t: t, cache: cache, Dockerfile: Dockerfile{Name: "Dockerfile", Context: filepath.Join(t.TempDir(), "context"), Images: images}}
	check(t, os.Mkdir(p.Context, 0o755))
	for name, text := range files {
		p.write(name, text)
	}
	return p
}

func (p *project) write(name, text string) {
	file := filepath.Join(p.Context, name)
	check(p.t, os.MkdirAll(filepath.Dir(file), 0o755))
	check(p.t, os.WriteFile(file, []byte(text), 0o644))
	check(p.t, os.Chmod(file, 0o644))
}

func (p *project) build(text string) (*image.Image, error) {
	p.Text, p.steps, p.notices = []byte(text), nil, ""
	return Builder{Cache: p.cache}.Build(progress.With(p.t.Context(), func(e progress.Event) {
		p.notices += e.Notice
		if line, ok := strings.CutPrefix(e.Step, "Dockerfile:"); ok {
			p.steps = append(p.steps, line[:strings.Index(line, ":")])
		}
	}), p.Dockerfile)
}

// expect takes an empty value for an entry that must be missing.
func (p *project) expect(text string, want map[string]string) {
	p.t.Helper()
	img, err := p.build(text)
	if err != nil {
		p.t.Errorf("%s: %v", text, err)
		return
	}
	got := contents(p.t, img)
	for name := range want {
		if got[name] != want[name] {
			p.t.Errorf("%s: %s is %q, want %q, among %q", text, name, got[name], want[name], slices.Sorted(maps.Keys(got)))
		}
	}
}

func TestCopy(t *testing.T) {
	var archive bytes.Buffer
	w := gzip.NewWriter(&archive)
	_, _ = w.Write(ti.Tar(ti.File("in/side", 0o600, "packed").OwnedBy(5, 6)))
	w.Close()
	p := newProject(t, map[string]string{
		"a.txt": "a", "b.txt": "b", "with space": "s", "dir/sub/c": "c", "dir/d.log": "d", "root/bin/tool": "t", "t.tgz": archive.String(),
		"secret/key": "k", "secret/public": "p", ".dockerignore": "\ufeff# note\r\n/secret\r\n!secret/public\r\n",
	})
	check(t, os.Symlink("a.txt", filepath.Join(p.Context, "link")))
	check(t, syscall.Mkfifo(filepath.Join(p.Context, "pipe"), 0o600))
	const a, c = "644 0:0 a", "644 0:0 c"
	for steps, want := range map[string]map[string]string{
		"COPY a.txt /x":                                  {"x": a},
		"COPY a.txt /x/y/":                               {"x/y/a.txt": a, "x/": "755 0:0"},
		"COPY a.txt /bin":                                {"usr/bin/a.txt": a, "bin": "777 0:0 usr/bin"},
		"COPY *.txt none* /x/":                           {"x/a.txt": a, "x/b.txt": "644 0:0 b"},
		`COPY ["with space", "/x y"]`:                    {"x y": "644 0:0 s"},
		"COPY dir /x":                                    {"x/sub/c": c, "x/dir/": ""},
		"COPY root/ /":                                   {"usr/bin/tool": "644 0:0 t", "bin": "777 0:0 usr/bin"},
		"COPY link /x":                                   {"x": a},
		"COPY . /x":                                      {"x/link": "777 0:0 a.txt", "x/secret/key": "", "x/secret/public": "644 0:0 p", "x/pipe": ""},
		"COPY --exclude=*.log dir /x":                    {"x/sub/c": c, "x/d.log": ""},
		"COPY --parents dir/./*/c a.txt /x":              {"x/sub/c": c, "x/a.txt": a},
		"COPY --chown=app --chmod=750 a.txt /x/":         {"x/a.txt": "750 7:8 a", "x/": "755 7:8"},
		"COPY --chown=9:staff --link a.txt /x":           {"x": "644 9:50 a"},
		"COPY --from=system /owned /x":                   {"x": "4755 3:4 x"},
		"USER app\nWORKDIR /w\nWORKDIR v\nCOPY a.txt .":  {"w/v/a.txt": a, "w/v/": "755 7:8"},
		"ARG V=1\nCOPY <<A <<'B' /x/\n\"$V\"\nA\n$V\nB":  {"x/A": `644 0:0 "1"`, "x/B": "644 0:0 $V"},
		"ADD t.tgz a.txt /x/":                            {"x/in/side": "600 5:6 packed", "x/a.txt": a, "x/t.tgz": ""},
		"COPY --chmod=+x a.txt /x":                       {"x": "755 0:0 a"},
		"COPY --chmod=u=rwX,go= dir /x":                  {"x/sub/": "700 0:0", "x/sub/c": "600 0:0 c"},
		"COPY --chmod=g+s,o-r --from=system /owned /x":   {"x": "6751 3:4 x"},
		"ARG M=1640\nCOPY --chmod=$M dir /x":             {"x/sub/": "1640 0:0", "x/sub/c": "1640 0:0 c"},
		"COPY --parents=false dir/sub/c /x/":             {"x/c": c},
		"ADD --unpack=false t.tgz /x/":                   {"x/in/side": "", "x/t.tgz": "644 0:0 " + archive.String()},
		"ADD --unpack --chown=1:2 --chmod=644 t.tgz /x":  {"x/in/side": "600 1:2 packed"},
		"ARG F=a.txt.in\nCOPY ${F%.in} /${TO-x}":         {"x": a},
		"ONBUILD COPY a.txt /x":                          {"x": ""},
		"ONBUILD COPY a.txt /x\nFROM first":              {"x": a},
		"COPY a.txt /x\nFROM scratch\nCOPY --from=0 x y": {"y": a, "owned": ""},
	} {
		p.expect("FROM system AS first\n"+steps, want)
	}
}

func TestSettings(t *testing.T) {
	p := newProject(t, nil)
	p.Args, p.Target = map[string]string{"GIVEN": "given"}, "Wanted"
	img := must(p.build(`ARG BASE=system GLOBAL=global HIDDEN=hidden
FROM unreachable.test/unused
FROM --platform=$BUILDPLATFORM ${BASE} AS parent
ENV A=1 PATH=/opt:$PATH
FROM parent AS wanted
ARG GLOBAL GIVEN=default A=arg TARGETSTAGE
ENV A=2 OLD=$A ALL="$GLOBAL $GIVEN $TARGETSTAGE ${HIDDEN:-unseen}"
ENV SPACED a  b
LABEL "a.b"='$A' c=$A
USER ${A}:3
CMD ["ignored"]
FROM unreachable.test/later
`))
	want := []string{"PATH=/opt:/bin", "A=2", "OLD=arg", "ALL=global given wanted unseen", "SPACED=a  b"}
	if !slices.Equal(img.Config.Env, want) || img.Config.User != "2:3" || !maps.Equal(img.Labels, map[string]string{"a.b": "$A", "c": "2"}) {
		t.Errorf("got %+v and %q", img.Config, img.Labels)
	}
}

func TestBuildStaysInItsContext(t *testing.T) {
	p := newProject(t, map[string]string{"../outside/secret": "of the host", "a": "a", "ignored": "", ".dockerignore": "ignored"})
	outside := filepath.Join(p.Context, "../outside")
	for name, target := range map[string]string{"abs": outside, "rel": "../outside", "file": outside + "/secret", "around": "ignored"} {
		check(t, os.Symlink(target, filepath.Join(p.Context, name)))
	}
	must(Builder{Cache: p.cache}.BuildTemplate(t.Context(), "mine", Dockerfile{Text: []byte("FROM scratch")}))
	for text, want := range map[string]string{
		"FROM system\nCOPY ../outside/secret /":         `Dockerfile:2: "../outside/secret" is outside the build context`,
		"FROM system\nCOPY " + outside + " /":           "the build context has no",
		"FROM system\nCOPY abs/secret /":                "the build context has no",
		"FROM system\nADD rel /":                        "the build context has no",
		"FROM system\nCOPY file /":                      "the build context has no",
		"FROM system\nCOPY around /":                    "the build context has no",
		"FROM system\nRUN --mount=src=rel,target=/m ls": "the build context has no",
		"FROM system\nADD file://" + outside + " /":     "only single files, by http or https",
		"FROM system\nCOPY --from=" + outside + " . /":  "not a reference to a registry",
		"FROM " + outside:                               "Dockerfile:1: " + `"` + outside + `" is not a reference`,
		"FROM oci:" + outside:                           "not a reference to a registry",
		"FROM sbx/mine":                                 "a repository cannot start from yours",
	} {
		_, err := p.build(text)
		refused(t, err, want)
	}
	if img := must(p.build("FROM system\nCOPY . * */* /x/")); bytes.Contains(must(os.ReadFile(img.Tar)), []byte("of the host")) {
		t.Error("the image has a file of the host")
	}
	check(t, os.Remove(filepath.Join(p.Context, ".dockerignore")))
	check(t, os.Symlink("../outside/secret", filepath.Join(p.Context, ".dockerignore")))
	_, err := p.build("FROM system\nCOPY a /")
	refused(t, err, "path escapes")
}

func TestBadInstructions(t *testing.T) {
	p := newProject(t, map[string]string{"a": "a", "dir/b": "", "escape.tar": string(ti.Tar(ti.File("../x", 0o644, "")))})
	for steps, want := range map[string]string{
		"COPY missing /":                              `Dockerfile:2: the build context has no "missing"`,
		"COPY --chown=nobody a /":                     `Dockerfile:2: the image has no user "nobody"`,
		"COPY --chmod=rwx a /":                        "Dockerfile:2: --chmod=rwx is not a mode",
		"COPY --chmod=17777 a /":                      "Dockerfile:2: --chmod=17777 is not a mode",
		"RUN --mount=type=cache,taget=/a x":           "Dockerfile:2: unexpected key 'taget'",
		"RUN --device=vendor.test/gpu x":              "Dockerfile:2: a build has none of the host's devices",
		"ADD --keep-git-dir git@example.test:a.git /": "Dockerfile:2: ADD downloads only single files",
		"ENV $UNSET=a":                                `Dockerfile:2: "" cannot name`,
		"COPY dir /owned":                             "Dockerfile:2: ",
		"WORKDIR /owned/x":                            `Dockerfile:2: "/owned" is not a directory`,
		"COPY --from=self a /":                        "this stage needs itself",
		"COPY --from=7 a /":                           "there is no stage 7",
		"ADD escape.tar /":                            `Dockerfile:2: unpack "escape.tar": the entry "../x" leaves the root`,
		"ENV A=${B:?needed}":                          "B: needed",
		"FROM $UNSET":                                 "Dockerfile:2: $UNSET is empty",
		"FROM --platform=linux/s390x system":          "not linux/s390x",
		"RUN --mount=type=secret,id=a,required x":     "a build has no secrets",
		"ENV A=x" + strings.Repeat("\nENV A=$A$A$A$A$A$A$A$A$A$A", 30): "Dockerfile:7: a value is longer than the limit",
	} {
		_, err := p.build("FROM system AS self\n" + steps)
		refused(t, err, want)
	}
	if left, _ := filepath.Glob(filepath.Join(p.cache.Templates(), "step-*", "*")); len(left) > 0 {
		t.Errorf("failed steps left %q", left)
	}
}

func TestWhatHasNoEffectIsNamed(t *testing.T) {
	p := newProject(t, map[string]string{"t.tar": string(ti.Tar(ti.File("a", 0o644, ""))), "large": strings.Repeat("x", 17<<20)})
	for text, want := range map[string]string{
		"# syntax=docker/dockerfile:1\nFROM system":               "",
		"# syntax=example.test/other\nFROM system":                `asks for the syntax "example.test/other"`,
		"FROM system\nCOPY large /run/":                           "more than 16M in /run",
		"FROM system\nCMD a\nVOLUME /b":                           "CMD at Dockerfile:2, VOLUME at Dockerfile:3",
		"FROM system\nADD --chmod=600 t.tar /":                    "Dockerfile:2: --chmod and --exclude do not apply",
		"FROM system\nRUN --network=none x":                       "Dockerfile:2: --network=none is not honoured",
		"FROM system\nRUN --mount=type=ssh x":                     "Dockerfile:2: the step runs without its ssh mount",
		"FROM system\nRUN --mount=type=tmpfs,target=/t,size=1m x": "Dockerfile:2: the size of a tmpfs",
	} {
		_, _ = p.build(text) // a RUN fails for want of a guest
		if !strings.Contains(p.notices, want) || want == "" && p.notices != "" {
			t.Errorf("%q: the notes are %q, want %q", text, p.notices, want)
		}
	}
}

func TestCacheCoversWhatAStepSees(t *testing.T) {
	p := newProject(t, map[string]string{"a": "a", "dir/b": "b"})
	const text = "FROM system\nCOPY a /\nARG TO=x\nCOPY dir /$TO"
	last := ""
	for _, c := range []struct {
		what   string
		change func()
		steps  string
	}{
		{"first", func() {}, "2 4"},
		{"the same bytes, and a file that is not copied", func() { p.write("a", "a"); p.write("other", "") }, ""},
		{"contents", func() { p.write("dir/b", "c") }, "4"},
		{"a mode", func() { check(t, os.Chmod(filepath.Join(p.Context, "dir/b"), 0o755)) }, "4"},
		{"a name", func() { check(t, os.Rename(filepath.Join(p.Context, "dir/b"), filepath.Join(p.Context, "dir/c"))) }, "4"},
		{"an ignore rule", func() { p.write(".dockerignore", "dir/c") }, "4"},
		{"an argument", func() { p.Args = map[string]string{"TO": "y"} }, "4"},
		{"an earlier step", func() { p.write("a", "b") }, "2 4"},
	} {
		c.change()
		id := must(p.build(text)).ID
		if got := strings.Join(p.steps, " "); got != c.steps || (id == last) != (got == "") {
			t.Errorf("%s: ran the lines %q, want %q", c.what, got, c.steps)
		}
		last = id
	}
	p.NoCache = true
	if must(p.build(text)); len(p.steps) != 2 {
		t.Errorf("without the cache it ran %q", p.steps)
	}
}

func TestNamesMoveAndPruneKeepsThem(t *testing.T) {
	p := newProject(t, map[string]string{"a": "one"})
	b := Builder{Cache: p.cache}
	p.Text = []byte("FROM system\nCOPY a /")
	for _, name := range []string{"", "-x", "../x", "A", "a:b", "go"} {
		_, err := b.BuildTemplate(t.Context(), name, p.Dockerfile)
		refused(t, err, "template")
	}
	must(b.BuildTemplate(t.Context(), "twin", p.Dockerfile))
	must(b.BuildTemplate(t.Context(), "mine", p.Dockerfile))
	check(t, Remove(p.cache, "twin"))
	old := must(Get(t.Context(), p.cache, "mine"))
	p.write("a", "two")
	p.Text = []byte("FROM sbx/mine\nCOPY a /b")
	must(b.BuildTemplate(t.Context(), "mine", p.Dockerfile))
	if contents(t, old)["b"] != "" {
		t.Error("the earlier image has changed")
	}
	must(Prune(p.cache))
	if got := contents(t, must(Get(t.Context(), p.cache, "mine"))); got["a"] != "644 0:0 one" || got["b"] != "644 0:0 two" {
		t.Errorf("got %q", got)
	}
	list := List(p.cache)
	if kept, _ := filepath.Glob(filepath.Join(p.cache.Templates(), "*", "*.tar")); len(kept) != 1 || list[len(list)-1].Name != "mine" {
		t.Errorf("a prune kept %q and %+v", kept, list)
	}
	check(t, Remove(p.cache, "mine"))
	refused(t, Remove(p.cache, "mine"), `there is no template "mine"`)
}
