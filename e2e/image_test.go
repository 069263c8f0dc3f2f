package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"sbx/e2e/internal/rig"
	ti "sbx/internal/testkit/testimage"
)

// busyboxLayer is a system like Alpine: no glibc, no bash, no git, and a profile that resets PATH.
func busyboxLayer(h *rig.Host) []byte {
	busybox := rig.Need(h.T, "busybox")
	entries := []ti.Entry{
		ti.Program(h.T, "bin/busybox", busybox),
		ti.File("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/home/app:/bin/sh\n"),
		ti.File("etc/group", 0o644, "root:x:0:\napp:x:2345:\n"),
		ti.File("etc/profile", 0o644, "export PATH=/usr/bin:/bin\nfor f in /etc/profile.d/*.sh; do . $f; done\n"),
		ti.Dir("home/app", 0o755).OwnedBy(1234, 2345),
	}
	for applet := range strings.FieldsSeq(h.Output(h.Tool(busybox, "--list"))) {
		if applet != "busybox" {
			entries = append(entries, ti.Symlink("bin/"+applet, "busybox"))
		}
	}
	return ti.Tar(entries...)
}

// forgetLater takes names out of the cache, which outlives the test.
func forgetLater(h *rig.Host, names ...string) {
	h.T.Cleanup(func() { h.Try(append([]string{"template", "rm"}, names...)...) })
}

// uniqueName keeps runs that share a cache from sharing a template or a step.
func uniqueName() string { return "t" + strings.ToLower(rand.Text()[:10]) }

func TestImageFromARegistry(t *testing.T) {
	for _, driver := range rig.Drivers(t) {
		t.Run(driver, func(t *testing.T) {
			h := rig.New(t, "SBX_DRIVER="+driver, "DOCKER_CONFIG=")
			config := v1.Config{User: "app", WorkingDir: "/srv/app", Env: []string{"PATH=/opt/bin:/bin", "GREETING=two words"}}
			registry := ti.NewRegistry(t)
			ref := registry.Push(t, "team/app:v1", ti.New(t, config, busyboxLayer(h),
				ti.Tar(ti.File("t/gone", 0o644, ""), ti.File("t/opaque/old", 0o644, ""), ti.File("t/a", 0o640, "one").OwnedBy(70000, 8), ti.Link("t/b", "t/a")),
				ti.Tar(ti.File("t/.wh.gone", 0, ""), ti.File("t/opaque/new", 0o4755, "").OwnedBy(5, 6), ti.File("t/opaque/.wh..wh..opq", 0, ""),
					ti.Symlink("etc/resolv.conf", "/run/systemd/resolv.conf"), ti.Symlink(".sbx", "/etc"), ti.File("proc", 0o644, ""),
					ti.Dir("run/db", 0o700).OwnedBy(1234, 0), ti.Dir("run/lock/web", 0o700).OwnedBy(1234, 0),
					ti.File("opt/bin/show", 0o755, "#!/bin/sh\necho \"<$(id -un) $PWD $PATH $GREETING>\"\n"))))
			forgetLater(h, ref)
			registry.RequireLogin("me", "a password")
			h.Refused(1, "denies access", "create", "w", "--image", ref)
			h.WriteFiles(filepath.Join(h.Dir, "user"), map[string]string{
				".docker/config.json": fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, registry.Host, base64.StdEncoding.EncodeToString([]byte("me:a password"))),
			})
			h.Refused(1, "was not found", "create", "w", "--image", ref+"0")
			h.Refused(2, "--image and --template", "create", "w", "--image", ref, "--template", "base")
			rig.Equal(t, "workspaces after the refusals", h.States(), "")

			h.With("SBX_TEMPLATE=go").Sbx("create", "w", "--image", ref, "--on-start", "show >/tmp/hook")
			rig.Equal(t, "template", h.Info("w").Template, ref)
			h.Expect("w", "cd /t; stat -c '%n %a %u:%g %h' * opaque/*|grep -v '^opaque '; [ a -ef b ]", "a 640 70000:8 2\nb 640 70000:8 2\nopaque/new 4755 5:6 1")

			h.Expect("w", "touch /run/db/socket /run/lock/web/lock; stat -c %a /run/lock", "1777")

			const want = "<app /srv/app /opt/bin:/bin two words>"
			h.WriteFiles(h.Dir, map[string]string{"ssh.conf": h.Sbx("ssh-config") + "\n"})
			for range 2 {
				rig.Equal(t, "exec", h.Sbx("exec", "w", "--", "show"), want)
				rig.Equal(t, "ssh", h.Output(h.Tool(rig.Need(t, "ssh"), "-F", "ssh.conf", "sbx-w", "show")), want)
				shell := h.Terminal(h.Command("ssh", "w"))
				shell.Type("show; exit\n")
				shell.Await(want)
				shell.Wait()
				h.Sbx("pause", "w")
			}
			h.Eventually("the hook has run", func() bool { return h.Try("exec", "w", "--", "cat", "/tmp/hook").Stdout == want+"\n" })

			// The workspace needs nothing that is in the cache.
			h.Sbx("template", "rm", ref)
			h.Sbx("stop", "w")
			rig.Equal(t, "after a boot", h.Sbx("exec", "w", "--", "show"), want)
		})
	}
}

func TestImageWithNoShell(t *testing.T) {
	for _, driver := range rig.Drivers(t) {
		t.Run(driver, func(t *testing.T) {
			h := rig.New(t, "SBX_DRIVER="+driver)
			img := ti.New(t, v1.Config{User: "65532:65532"}, ti.Tar(ti.Program(t, "app/cat", rig.Need(t, "busybox"))))
			dir, err := layout.Write(filepath.Join(h.Dir, "layout"), empty.Index)
			rig.Must(t, err)
			rig.Must(t, dir.AppendImage(img))
			rig.Must(t, tarball.WriteToFile(filepath.Join(h.Dir, "app.tar"), name.MustParseReference("app:v1"), img))
			forgetLater(h, string(dir), filepath.Join(h.Dir, "app.tar"))

			h.Sbx("create", "saved", "--image", "app.tar", "--repo", h.Repo("project", map[string]string{"README": "hello"}))
			rig.Equal(t, "a file of the checkout", h.Sbx("exec", "saved", "--", "/app/cat", "README"), "hello")
			rig.Equal(t, "exit code of sh", h.Try("exec", "saved", "--", "sh").Code, 127)
			h.Sbx("create", "laid-out", "--image", "./layout")
			h.Sbx("fork", "laid-out", "child")
			rig.Equal(t, "host name", h.Sbx("exec", "child", "--", "/app/cat", "/etc/hostname"), "child")
		})
	}
}

// A host with neither mmdebstrap nor apt makes the template and the kernel from Debian's image.
func TestHostWithoutDebiansTools(t *testing.T) {
	rig.Long(t)
	drivers := rig.Drivers(t)
	h := rig.New(t)
	system := h.Output(h.Tool(rig.Need(t, "mmdebstrap"), "--quiet", "--variant=minbase", "--format=tar", "bookworm", "-"))
	ref := ti.NewRegistry(t).Push(t, "debian:bookworm", ti.New(t, v1.Config{}, []byte(system)))

	bin := t.TempDir()
	programs, err := filepath.Glob("/usr/*bin/*")
	rig.Must(t, err)
	for _, program := range programs {
		if base := filepath.Base(program); base != "mmdebstrap" && !strings.HasPrefix(base, "apt") {
			_ = os.Symlink(program, filepath.Join(bin, base)) // a few are in both directories
		}
	}
	h = h.With("PATH="+bin, "SBX_CACHE="+filepath.Join(h.Dir, "cache"), "SBX_DEBIAN_IMAGE="+ref)
	for _, driver := range drivers {
		h.Sbx("create", "plain-"+driver, "--driver", driver, "--image", ref)
		h.Expect("plain-"+driver, "id -un; dpkg -s apt >/dev/null", "root")
		h.Sbx("create", driver, "--driver", driver)
		h.Expect(driver, "git --version >/dev/null && echo $PWD $(id -un) $(sudo id -un) $(ls /etc/apt/auth.conf /etc/apt/*/00host 2>/dev/null)", "/workspace dev root")
	}
}
