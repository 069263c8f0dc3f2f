package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sbx/e2e/internal/rig"
	ti "sbx/internal/testkit/testimage"
	"sbx/pkg/api"
)

func busyboxImage(h *rig.Host) string {
	ref := ti.NewRegistry(h.T).Push(h.T, "busybox", ti.New(h.T, v1.Config{}, busyboxLayer(h)))
	forgetLater(h, ref)
	return ref
}

// stepsRun builds, and gives the words that the steps which ran printed after "ran:".
func stepsRun(h *rig.Host, args ...string) string {
	h.T.Helper()
	r := h.Try(append([]string{"template", "build"}, args...)...)
	if r.Code != 0 || r.Stdout != args[0]+"\n" {
		h.T.Fatal(r)
	}
	var ran []string
	for line := range strings.Lines(r.Stderr) {
		if word, ok := strings.CutPrefix(line, "ran:"); ok {
			ran = append(ran, strings.TrimSpace(word))
		}
	}
	return strings.Join(ran, " ")
}

const twoStages = `FROM %s AS tools
RUN echo ran:first; echo %s >/nonce; mkdir -p /out/old /kept && echo 1 >/out/a && ln /out/a /out/b && \
    chown app /out/a && chmod 4711 /out/a && rm /bin/vi && (sleep 1000 &)
COPY input /
ARG WORD=default
RUN --mount=source=mounted,target=/m --mount=type=cache,target=/var/cache/x <<SCRIPT
echo ran:second
set -e
if pidof sleep || [ -e /bin/vi ] || [ -e /var/cache/x/left ]; then exit 1; fi
rmdir /out/old
touch /var/cache/x/left
if touch /m/new; then exit 1; fi
echo $WORD $(cat /input /m/file) >/out/text
SCRIPT

FROM tools AS unused
RUN false

FROM scratch
COPY --from=tools /bin /bin
COPY --from=tools /etc/passwd /etc/group /etc/
COPY --from=tools /out /out
RUN ["sh", "-c", "echo ran:third"]
RUN cat << END >/tmp/spaced && grep -q text /tmp/spaced
text
END
RUN mkdir -pm 2775 /run/db && chown app /run/db && echo kept >/run/db/file
USER app
WORKDIR /work
ENV MADE=here
RUN <<PROGRAM
#!/bin/awk -f
BEGIN { print "ran:fourth"; system("echo $(id -un) $MADE >by") }
PROGRAM
`

func TestTemplateBuild(t *testing.T) {
	for _, driver := range rig.Drivers(t) {
		t.Run(driver, func(t *testing.T) {
			if driver != "gvisor" && os.Getenv("SBX_TEST_DRIVER") == "" {
				rig.Long(t)
			}
			h, name := rig.New(t, "SBX_DRIVER="+driver), uniqueName()
			forgetLater(h, name)
			text := fmt.Sprintf(twoStages, busyboxImage(h), name)
			h.WriteFiles(h.Dir, map[string]string{"src/Dockerfile": text, "src/input": "one", "src/mounted/file": "two"})
			rig.Equal(t, "first build", stepsRun(h, name, "src"), "first second third fourth")
			h.Sbx("create", "old", "--template", name)
			const look = "cat by /out/text; stat -c '%n %a %U %h' /out/[ab]; ls -d /out/old /bin/vi /m /var/cache /.sbx-mounts 2>/dev/null || true"
			h.Expect("old", look, "app here\ndefault onetwo\n/out/a 4711 app 2\n/out/b 4711 app 2")

			h.WriteFiles(h.Dir, map[string]string{"src/Dockerfile": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")})
			rig.Equal(t, "with CRLF and a BOM", stepsRun(h, name, "src"), "")
			rig.Equal(t, "with an argument", stepsRun(h, name, "src", "--build-arg", "WORD=other", "--target", "tools"), "second")
			h.WriteFiles(h.Dir, map[string]string{"src/mounted/file": "three"})
			rig.Equal(t, "with another mounted file", stepsRun(h, name, "src"), "second third fourth")
			h.Sbx("create", "new", "--template", name)
			h.Expect("new", "cat /out/text", "default onethree")
			rig.Equal(t, "without the cache", stepsRun(h, name, "src", "--no-cache", "--target", "tools"), "first second")

			listed := func() bool {
				return slices.ContainsFunc(rig.JSON[[]api.Template](h, "template", "ls"), func(t api.Template) bool { return t.Name == name && t.SizeBytes > 0 })
			}
			rig.Equal(t, "listed", listed(), true)
			h.Sbx("template", "rm", name)
			rig.Equal(t, "listed after rm", listed(), false)
			h.Refused(1, "there is no template", "create", "--template", name)
			h.Sh("old", "touch /run/db/stale.pid")
			h.Sbx("stop", "old")
			h.Expect("old", "cat /out/text", "default onetwo")
			h.Expect("old", "stat -c '%a %U' /run/db; ls /run/db; cat /run/db/file", "2775 app\nfile\nkept")
		})
	}
}

func TestTemplateBuildThatFails(t *testing.T) {
	h, name := rig.New(t), uniqueName()
	start := fmt.Sprintf("FROM %s\nRUN echo ran:first %s\n", busyboxImage(h), name)
	for _, c := range [][2]string{
		{"RUN echo the reason >&2; exit 7", "Dockerfile:3: RUN echo the reason >&2; exit 7 failed with exit code 7:\n    the reason"},
		{"USER nobody\nRUN true", `Dockerfile:4: the workspace has no user "nobody"`},
		{"RUN kill -TERM 1; sleep 100", "Dockerfile:3: "},
	} {
		h.WriteFiles(h.Dir, map[string]string{"Dockerfile": start + c[0]})
		h.Refused(1, c[1], "template", "build", name)
	}
	h.WriteFiles(h.Dir, map[string]string{"Dockerfile": start + "RUNN x"})
	h.Refused(2, "Dockerfile:3: there is no instruction RUNN", "template", "build", name)
	h.Refused(1, "there is no file", "template", "build", name, "--file", "other")
	h.Refused(1, "built-in", "template", "build", "base")

	// An interrupt ends a step that would never end, and its guest.
	h.WriteFiles(h.Dir, map[string]string{"Dockerfile": start + "RUN echo sleeping now | tr a-z A-Z; sleep 100000"})
	build := h.Terminal(h.Command("template", "build", name))
	build.Await("SLEEPING NOW")
	build.Type("\x03")
	rig.Equal(t, "exit code", build.Wait(), 128+int(syscall.SIGINT))
	h.Eventually("only the daemon is left", func() bool {
		left, _ := os.ReadDir(filepath.Join(h.Home, "scratch"))
		return len(h.Processes()) == 1 && len(left) == 0
	})
	h.Refused(1, "there is no template", "template", "rm", name)

	forgetLater(h, name)
	h.WriteFiles(h.Dir, map[string]string{"Dockerfile": start + "RUN echo ran:mended"})
	rig.Equal(t, "after the failures", stepsRun(h, name), "mended")
}

// The guest's requests go to the host's proxy, which here is the test's server.
func TestBuildsReachWhatTheirWorkspaceMay(t *testing.T) {
	var requests atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.URL.Path == "/missing" {
			w.WriteHeader(http.StatusNotFound)
		}
		if strings.HasSuffix(r.URL.Path, ".tar") {
			_, _ = w.Write(ti.Tar(ti.File("inside", 0o644, "")))
		}
		fmt.Fprint(w, "downloaded")
	}))
	defer proxy.Close()
	h, name := rig.New(t, "http_proxy="+proxy.URL, "no_proxy=", "NO_PROXY="), uniqueName()
	start := fmt.Sprintf("FROM %s\nADD ", busyboxImage(h))
	h.WriteFiles(h.Dir, map[string]string{"Dockerfile": start + "http://files.test/missing /"})
	h.Refused(1, "Dockerfile:2: the download failed: the server answers 404", "template", "build", name)
	forgetLater(h, name)
	h.WriteFiles(h.Dir, map[string]string{"Dockerfile": fmt.Sprintf("%s--unpack http://files.test/%s.tar /a\nADD http://files.test/%[2]s.tar /b\nRUN [ -f /a/inside ] && [ -f /b ]", start, name)})
	h.Sbx("template", "build", name)
	h.WriteFiles(h.Dir, map[string]string{"Dockerfile": start + "--checksum=sha256:00 http://files.test/file /"})
	h.Refused(1, "Dockerfile:2: the download has the checksum", "template", "build", name)

	repo := h.Repo("project", map[string]string{
		".devcontainer/devcontainer.json": `{"build": {"dockerfile": "Dockerfile"}}`,
		".devcontainer/Dockerfile":        fmt.Sprintf("%s--checksum=sha256:%x http://files.test/%s /file", start, sha256.Sum256([]byte("downloaded")), name),
	})
	h.Sbx("create", "open", "--repo", repo, "--trust") // for the registry on loopback
	h.Expect("open", "cat /file", "downloaded")
	// Neither the network nor the cache gives it to a workspace that may not have it.
	before := requests.Load()
	h.Refused(1, "the download failed", "create", "shut", "--repo", repo, "--trust", "--egress", "none")
	rig.Equal(t, "requests", requests.Load(), before)
}
