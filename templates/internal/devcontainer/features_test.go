package devcontainer

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	ti "sbx/internal/testkit/testimage"
)

// installed gives the names of the features in the last build, in order.
func (b *bench) installed() string {
	var names []string
	for line := range strings.Lines(string(b.builds[0].Text)) {
		if dir, ok := strings.CutPrefix(line, "COPY --chmod=755 "); ok {
			names = append(names, dir[:strings.IndexByte(dir, '-')])
		}
	}
	return strings.Join(names, " ")
}

// withLocal gives a repository with local features, by name and metadata.
func withLocal(text string, features map[string]string) Source {
	var files []string
	for name, metadata := range features {
		files = append(files, ".devcontainer/"+name+"/install.sh", "", ".devcontainer/"+name+"/"+featureFile, "{"+metadata+"}")
	}
	return repo(text, files...)
}

func TestFeatureOrder(t *testing.T) {
	b := newBench(t)
	features := map[string]string{
		"a": `"installsAfter": ["./old", "./absent"]`, "b": `"dependsOn": {"./d": {}}`, "c": `"legacyIds": ["old"]`, "d": ``,
		"e": `"dependsOn": {"./d": {"x": "1"}}`, "p": `"dependsOn": {"./q": {}}`, "q": `"installsAfter": ["./p"]`,
	}
	for text, want := range map[string]string{
		`"features": {"./d": {}, "./a": {}}`:                                                             "a d",
		`"features": {"./a": {}, "./b": {}, "./c": {}}`:                                                  "c d a b",
		`"features": {"./b": {}, "./d/": {}, "./c": false}`:                                              "d b",
		`"features": {"./b": {}, "./e": {}}`:                                                             "d d b e",
		`"features": {"./a": {}, "./b": {}, "./c": {}}, "overrideFeatureInstallOrder": ["./b", "./d"]`:   "d b c a",
		`"features": {"./a": {}, "./c": {}, "./d": {}}, "overrideFeatureInstallOrder": ["./a", "./old"]`: "c a d",
	} {
		b.plan(t, withLocal("{"+text+"}", features))
		equal(t, text, b.installed(), want)
	}
	_, err := b.prepare(t, mustRead(t, withLocal(`{"features": {"./p": {}}}`, features)))
	wantProblem(t, err, "wait for each other: ./p, ./q")
	_, err = b.prepare(t, mustRead(t, withLocal(`{"features": {"./typo": {}}}`, features)))
	wantProblem(t, err, "there is no .devcontainer/typo")
	_, err = b.prepare(t, mustRead(t, withLocal(`{"features": {"./f": {}}}`, map[string]string{"f": `"dependsOn": {"../../x": {}}`})))
	wantProblem(t, err, "leads out of the repository")
	_, err = b.prepare(t, mustRead(t, withLocal(`{"features": {"./f": {}}}`, map[string]string{"f": `"containerEnv": {"A": "b\nRUN c"}`})))
	wantProblem(t, err, featureFile+" of ./f, line 1", "on one line")
}

func TestOptionsReachTheScriptAsText(t *testing.T) {
	b := newBench(t)
	c := mustRead(t, withLocal(`{"remoteUser": "me", "features": {"./f": {"2nd-word": "it's $(id) \"\n", "on": true, "size": "xl", "typo": 1}}}`,
		map[string]string{"f": `"options": {"2nd-word": {}, "on": {"default": false}, "version": {"default": "latest"}, "size": {"enum": ["s"]}}`}))
	_, err := b.prepare(t, c)
	must(t, err)
	sh := exec.Command("sh", "-c", `. ./devcontainer-features.env; printf '[%s]' "$_ND_WORD" "$ON" "$VERSION" "$_REMOTE_USER" "$_CONTAINER_USER"`)
	sh.Dir = filepath.Join(b.builds[0].Context, "f-1")
	out, err := sh.CombinedOutput()
	must(t, err)
	equal(t, "variables", string(out), "[it's $(id) \"\n][true][latest][me][root]")
	wantWords(t, warnings(c), `has no option "typo"`, `"size" that is not one of s`)
}

func featureArchive(version string, more ...ti.Entry) []byte {
	return ti.Tar(append([]ti.Entry{ti.File("./install.sh", 0o644, version), ti.File("./"+featureFile, 0o644, `{"id": "tool"}`)}, more...)...)
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = w.Write(data)
	w.Close()
	return out.Bytes()
}

func withFeature(id string, files ...string) Source {
	return repo(fmt.Sprintf(`{"features": {%q: {}}}`, id), files...)
}

// script gives the install.sh that a trusted repository with one feature gets.
func (b *bench) script(t *testing.T, id string, files ...string) (string, error) {
	if _, err := b.prepare(t, mustRead(t, trusted(withFeature(id, files...)))); err != nil {
		return "", err
	}
	found, _ := filepath.Glob(filepath.Join(b.builds[0].Context, "*", "install.sh"))
	data, err := os.ReadFile(found[0])
	return string(data), err
}

func (b *bench) wantScript(t *testing.T, want, id string, files ...string) {
	t.Helper()
	got, err := b.script(t, id, files...)
	must(t, err)
	equal(t, "the script of "+id, got, want)
}

func lockFile(id string, digest any) []string {
	return []string{".devcontainer/devcontainer-lock.json", fmt.Sprintf(`{"features": {%q: {"integrity": "%s"}}}`, id, digest)}
}

func TestFeaturesFromARegistry(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	b, registry := newBench(t), ti.NewRegistry(t)
	first := ti.Feature(t, featureArchive("first"))
	id := registry.Push(t, "features/tool:1", first)
	b.wantScript(t, "first", id)
	registry.Push(t, "features/tool:1", ti.Feature(t, gzipped(featureArchive("second"))))
	b.wantScript(t, "second", id)
	digest, err := first.Digest()
	must(t, err)
	b.wantScript(t, "first", id, lockFile(id, digest)...)

	outside := t.TempDir()
	huge := ti.File("huge", 0o644, "")
	huge.Size = 1 << 40
	for want, pushed := range map[string]v1.Image{
		"not a dev container feature": ti.New(t, v1.Config{}, featureArchive("")),
		"has no " + featureFile:       ti.Feature(t, ti.Tar(ti.File("install.sh", 0o755, ""))),
		"cannot be unpacked":          ti.Feature(t, gzipped(featureArchive(""))[:40]),
		"leads out of the directory":  ti.Feature(t, featureArchive("", ti.File("../up", 0o644, ""))),
		`"link/file"`:                 ti.Feature(t, featureArchive("", ti.Symlink("link", outside), ti.File("link/file", 0o644, ""))),
		"over the limit":              ti.Feature(t, featureArchive("", huge)),
	} {
		_, err := b.script(t, registry.Push(t, "features/bad:1", pushed))
		wantProblem(t, err, "features/bad:1", want)
	}
	written, _ := os.ReadDir(outside)
	equal(t, "files outside the feature", len(written), 0)
	_, err = b.script(t, id+"0")
	wantProblem(t, err, "was not found")
	_, err = b.prepare(t, mustRead(t, withFeature(id)))
	wantProblem(t, err, "the host itself", "--trust")

	registry.Close()
	b.wantScript(t, "second", id)
	_, err = newBench(t).script(t, id)
	wantProblem(t, err, "cannot get "+id)
}

func TestFeaturesFromAnAddress(t *testing.T) {
	archive := gzipped(featureArchive("served"))
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/tool.tgz" {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = w.Write(archive)
	}))
	defer server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("SSL_CERT_FILE", authority)

	b, id := newBench(t), server.URL+"/tool.tgz"
	b.wantScript(t, "served", id, lockFile(id, fmt.Sprintf("sha256:%x", sha256.Sum256(archive)))...)
	_, err := b.script(t, id, lockFile(id, "sha256:00")...)
	wantProblem(t, err, "the lock file has sha256:00")
	_, err = b.script(t, id+"x")
	wantProblem(t, err, "404")
	_, err = b.prepare(t, mustRead(t, withFeature(id)))
	wantProblem(t, err, "the host itself", "--trust")
}

func TestDockerFeaturesAreWarnedOf(t *testing.T) {
	for _, c := range []struct {
		id     string
		gVisor bool
		want   string
	}{
		{"docker-in-docker", true, "may not start under gVisor"},
		{"docker-in-docker", false, ""},
		{"docker-outside-of-docker", false, "cannot reach the host's Docker"},
	} {
		b := newBench(t)
		b.gVisor = c.gVisor
		config := mustRead(t, withLocal(`{"image": "a", "features": {"./`+c.id+`": {}}}`, map[string]string{c.id: `"id": "` + c.id + `"`}))
		_, err := b.prepare(t, config)
		must(t, err)
		if got := warnings(config); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}
