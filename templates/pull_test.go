package templates

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"

	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/state/layout"
	ti "sbx/internal/testkit/testimage"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// contents gives each entry of an image as MODE UID:GID and its text or its target.
func contents(t *testing.T, img *image.Image) map[string]string {
	t.Helper()
	all := map[string]string{}
	for in := tar.NewReader(bytes.NewReader(must(os.ReadFile(img.Tar)))); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return all
		}
		check(t, err)
		all[h.Name] = strings.TrimSpace(fmt.Sprintf("%o %d:%d %s%s", h.Mode, h.Uid, h.Gid, h.Linkname, must(io.ReadAll(in))))
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || problem.Is(err, problem.Internal) || problem.From(err).Hint == "" {
		t.Errorf("got %v, want a problem with %q", err, want)
	}
}

// expectNothingBuilt allows only locks.
func expectNothingBuilt(t *testing.T, cache layout.Cache) {
	t.Helper()
	entries, _ := os.ReadDir(cache.Templates())
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".lock" {
			t.Errorf("the cache holds %s", e.Name())
		}
	}
}

func small(t *testing.T, text string) v1.Image {
	config := v1.Config{User: "app", WorkingDir: "/srv", Env: []string{"A=1"}, Labels: map[string]string{"l": text}}
	return ti.New(t, config, ti.Tar(ti.File("gone", 0o644, "")), ti.Tar(ti.File("v", 0o644, text), ti.File(".wh.gone", 0, "")))
}

func builder(cache layout.Cache) Builder { return Builder{Cache: cache} }

func isolate(t *testing.T) (cache layout.Cache, dockerConfig string) {
	dockerConfig = t.TempDir()
	t.Setenv("HOME", t.TempDir())
	t.Setenv("DOCKER_CONFIG", dockerConfig)
	return layout.Cache(t.TempDir()), filepath.Join(dockerConfig, "config.json")
}

func TestPullFollowsATagAndWorksOffline(t *testing.T) {
	cache, _ := isolate(t)
	registry := ti.NewRegistry(t)
	ref := registry.Push(t, "app:v1", small(t, "one"))
	first := must(builder(cache).Pull(t.Context(), ref))
	files := contents(t, first)
	if files["v"] != "644 0:0 one" || files["gone"] != "" || files["srv/"] == "" || first.Labels["l"] != "one" ||
		first.Config.User != "app" || first.Config.Workdir != "/srv" || !slices.Equal(first.Config.Env, []string{"A=1"}) {
		t.Fatalf("got %+v with %q", first, files)
	}

	var downloads atomic.Int32
	registry.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet && r.URL.Path != "/v2/" {
			downloads.Add(1)
		}
		return false
	})
	if again := must(builder(cache).Pull(t.Context(), ref)); again.ID != first.ID || downloads.Load() > 0 {
		t.Errorf("the second pull made %d downloads", downloads.Load())
	}

	registry.Push(t, "app:v1", small(t, "two"))
	second := must(builder(cache).Pull(t.Context(), ref))
	if contents(t, second)["v"] != "644 0:0 two" || contents(t, first)["v"] != "644 0:0 one" || second.ID == first.ID {
		t.Error("a tag that has moved must give a new image, and leave the old one as it was")
	}

	registry.Close()
	var notice string
	ctx := progress.With(t.Context(), func(e progress.Event) { notice += e.Notice })
	if must(builder(cache).Pull(ctx, ref)).ID != second.ID || !strings.Contains(notice, "using the copy") {
		t.Errorf("offline, the notice is %q", notice)
	}
	check(t, Remove(cache, ref))
	_, err := builder(cache).Pull(ctx, ref)
	refused(t, err, "connection refused")
}

func TestPullUsesDockersCredentials(t *testing.T) {
	cache, config := isolate(t)
	registry := ti.NewRegistry(t)
	ref := registry.Push(t, "private", small(t, "one"))
	registry.RequireLogin("me", "right-password")
	login := func(password string) string {
		return fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, registry.Host, base64.StdEncoding.EncodeToString([]byte("me:"+password)))
	}
	helpers := t.TempDir()
	check(t, os.WriteFile(filepath.Join(helpers, "docker-credential-test"), []byte("#!/bin/sh\necho '{\"Username\":\"me\",\"Secret\":\"right-password\"}'\n"), 0o700))
	t.Setenv("PATH", helpers)
	for _, c := range []struct{ config, refusal string }{
		{"{}", "denies access"},
		{login("wrong-password"), "denies access"},
		{"{", "credentials"},
		{`{"credsStore":"missing"}`, "docker-credential-missing"},
		{login("right-password"), ""},
		{`{"credsStore":"test"}`, ""},
		{login("wrong-password"), "denies access"}, // although it is in the cache now
	} {
		check(t, os.WriteFile(config, []byte(c.config), 0o600))
		_, err := builder(cache).Pull(t.Context(), ref)
		if c.refusal == "" {
			check(t, err)
		} else if refused(t, err, c.refusal); err != nil && strings.Contains(err.Error(), "-password") {
			t.Errorf("the error has the password: %v", err)
		}
	}
}

func forPlatform(t *testing.T, arch string) mutate.IndexAddendum {
	img := small(t, arch)
	config := must(img.ConfigFile())
	config.Architecture = arch
	return mutate.IndexAddendum{Add: must(mutate.ConfigFile(img, config)), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
}

func TestPullChoosesThePlatformAndReadsZstd(t *testing.T) {
	cache, _ := isolate(t)
	registry := ti.NewRegistry(t)
	both := registry.Push(t, "both", mutate.AppendManifests(empty.Index, forPlatform(t, "s390x"), forPlatform(t, runtime.GOARCH)))
	if got := must(builder(cache).Pull(t.Context(), both)).Labels["l"]; got != runtime.GOARCH {
		t.Errorf("got the image for %s", got)
	}
	packed := must(zstd.NewWriter(nil)).EncodeAll(ti.Tar(ti.File("z", 0o600, "std")), nil)
	if got := contents(t, must(builder(cache).Pull(t.Context(), registry.Push(t, "zstd", ti.New(t, v1.Config{}, packed)))))["z"]; got != "600 0:0 std" {
		t.Errorf("got %q", got)
	}
}

func TestBadImagesLeaveNothing(t *testing.T) {
	cache, _ := isolate(t)
	registry := ti.NewRegistry(t)
	bomb := ti.Tar(ti.Entry{Header: tar.Header{Name: "zeros", Size: 1 << 33}})
	for ref, want := range map[string]string{
		registry.Host + "/missing:v1": "was not found",
		"./dir":                       "not a reference to a registry",
		"/etc":                        "not a reference to a registry",
		"https://me:pw@a.test/B":      `"...@a.test/B" is not a reference`,
		registry.Push(t, "index", mutate.AppendManifests(empty.Index, forPlatform(t, "s390x"))): "is not made for linux/",
		registry.Push(t, "foreign", forPlatform(t, "s390x").Add.(v1.Image)):                     `is made for "linux/s390x"`,
		registry.Push(t, "chart", mutate.ConfigMediaType(small(t, "a"), "application/x.chart")): "is an artifact",
		registry.Push(t, "escape", ti.New(t, v1.Config{}, ti.Tar(ti.File("../x", 0o644, "")))):  `"../x" leaves the root`,
		registry.Push(t, "bomb", ti.New(t, v1.Config{}, bomb)):                                  "expand to more than the limit",
		registry.Push(t, "text", ti.New(t, v1.Config{}, bytes.Repeat([]byte("text"), 999))):     "layer 1 of " + registry.Host + "/text is corrupt",
	} {
		_, err := builder(cache).Pull(t.Context(), ref)
		refused(t, err, want)
	}

	img := small(t, "b")
	ref, last := registry.Push(t, "good", img), must(img.Layers())[1]
	blob := must(io.ReadAll(must(last.Compressed())))
	ctx, cancel := context.WithCancel(t.Context())
	for _, c := range []struct {
		serve func(http.ResponseWriter)
		want  string
	}{
		{func(w http.ResponseWriter) { _, _ = w.Write(slices.Concat(blob[:30], []byte{^blob[30]}, blob[31:])) }, "layer 2 of"},
		{func(w http.ResponseWriter) { w.(http.Flusher).Flush(); _, _ = w.Write(blob[:30]) }, "layer 2 of"},
		{func(http.ResponseWriter) { cancel() }, ""},
	} {
		registry.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			spoil := strings.HasSuffix(r.URL.Path, must(last.Digest()).Hex)
			if spoil {
				c.serve(w)
			}
			return spoil
		})
		if _, err := builder(cache).Pull(ctx, ref); c.want != "" {
			refused(t, err, c.want)
		} else if !errors.Is(err, context.Canceled) {
			t.Errorf("a canceled pull gave %v", err)
		}
	}
	expectNothingBuilt(t, cache)
}

func TestLoad(t *testing.T) {
	cache, _ := isolate(t)
	dir, one, two := t.TempDir(), small(t, "one"), small(t, "two")
	t.Chdir(dir)
	path := must(ocilayout.Write("layout", empty.Index))
	for tag, img := range map[string]v1.Image{"v1": one, "v2": two} {
		check(t, path.AppendImage(img, ocilayout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})))
	}
	check(t, must(ocilayout.Write("nested", empty.Index)).AppendIndex(mutate.AppendManifests(empty.Index, forPlatform(t, "s390x"), forPlatform(t, runtime.GOARCH))))
	run(t, "tar", "-cf", "oci.tar", "-C", "layout", ".")
	run(t, "tar", "-cf", "export.tar", "layout")
	check(t, tarball.MultiWriteToFile("both.tar", map[name.Tag]v1.Image{name.MustParseReference("team/app:v1").(name.Tag): one, name.MustParseReference("other").(name.Tag): two}))
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	check(t, errors.Join(tarball.Write(name.MustParseReference("app"), one, w), w.Close(), os.WriteFile("one.tgz", zipped.Bytes(), 0o600)))
	check(t, os.WriteFile("short.tgz", zipped.Bytes()[:zipped.Len()/2], 0o600))

	for ref, want := range map[string]string{
		"layout": "holds 2 images", "layout:v3": "does not name one image", "missing": "there is no image at",
		"export.tar": "neither an index.json nor a manifest.json", "short.tgz": "cannot be read as a tar archive", "layout/index.json": "cannot be read as a tar archive",
	} {
		_, err := builder(cache).Load(t.Context(), filepath.Join(dir, ref))
		refused(t, err, want)
	}
	// Another layer under this one's name must not pass for it.
	blob := func(img v1.Image) string { return "layout/blobs/sha256/" + must(must(img.Layers())[1].Digest()).Hex }
	run(t, "cp", "-r", "layout", "swapped")
	run(t, "cp", blob(two), strings.Replace(blob(one), "layout", "swapped", 1))
	_, err := builder(cache).Load(t.Context(), filepath.Join(dir, "swapped:v1"))
	refused(t, err, "do not match its digest")
	expectNothingBuilt(t, cache)

	for ref, want := range map[string]string{
		"layout:v1": "one", "layout:v2": "two", "oci.tar:v2": "two", "nested": runtime.GOARCH,
		"both.tar:team/app:v1": "one", "both.tar:other": "two", "one.tgz": "one",
	} {
		img, err := builder(cache).Load(t.Context(), filepath.Join(dir, ref))
		if err != nil || contents(t, img)["v"] != "644 0:0 "+want {
			t.Errorf("%s: %v", ref, err)
		}
	}
	check(t, tarball.WriteToFile("one.tgz", name.MustParseReference("app"), two))
	if got := must(builder(cache).Load(t.Context(), filepath.Join(dir, "one.tgz"))).Labels["l"]; got != "two" {
		t.Errorf("a replaced archive gave %s", got)
	}
}
