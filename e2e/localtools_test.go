package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// fromTheGuide gives the first group of a pattern in the page whose recipes these tests follow.
func fromTheGuide(t *testing.T, pattern string) string {
	found := regexp.MustCompile(pattern).FindStringSubmatch(readText(t, "../docs/guide/local-tools.md"))
	if found == nil {
		t.Fatalf("the guide has nothing like %s", pattern)
	}
	return found[1]
}

func withCheckout(t *testing.T) (h sshHost, locally func(script string) string) {
	h = withSSH(rig.New(t))
	h.Sbx("create", "api", "--repo", h.Repo("src/api", map[string]string{"main.py": "first\n", "old.txt": "old\n"}))
	return h, func(script string) string {
		t.Helper()
		return h.Output(h.Tool("sh", "-ec", script))
	}
}

func TestAMountWithSSHFS(t *testing.T) {
	t.Parallel()
	rig.Need(t, "sshfs")
	fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		t.Skip("NOT TESTED: ", err)
	}
	fuse.Close()
	h, locally := withCheckout(t)
	locally("mkdir api")
	h.Start(h.Tool("sshfs", append(strings.Fields(fromTheGuide(t, `\nsshfs (.*)`)), "-f", "-F", h.config)...))
	t.Cleanup(func() { _ = h.Tool("fusermount3", "-uz", "api").Run() })
	h.Eventually("it is mounted", func() bool { return locally("ls api") != "" })

	h.WriteFiles(h.Dir, map[string]string{"blob": noise(3 << 20)})
	locally(`cd api; echo saved >.main.py.swp; mv .main.py.swp main.py; chmod 755 main.py; rm old.txt
		mkdir 'a dir'; cp ../blob 'a dir/é'; ln -s main.py link
		mkdir empty; mv -T 'a dir' empty; mv empty 'a dir'`)
	h.Expect("api", "cat link; stat -c '%a %U' main.py; test ! -e old.txt; sha256sum <'a dir/é'", "saved\n755 dev\n"+locally("sha256sum <blob"))

	for _, sleep := range []string{"pause", "stop"} {
		h.Sh("api", "echo before the "+sleep+" >"+sleep)
		h.Sbx(sleep, "api")
		// An access that meets the end of the old connection fails.
		h.Eventually("the mount is back", func() bool { return locally("cat api/"+sleep+" || true") == "before the "+sleep })
	}
	locally("fusermount3 -u api")
	h.Sbx("ttl", "api", "--idle", "1s")
	h.Eventually("it sleeps once it is unmounted", func() bool { return h.States() == "api=paused" })
}

func TestATwoWaySyncWithUnison(t *testing.T) {
	t.Parallel()
	rig.Long(t)
	rig.Need(t, "unison")
	h, locally := withCheckout(t)
	h.Sbx("exec", "api", "--", "sudo", "sh", "-c", fromTheGuide(t, `sudo sh -c '(.*)'`))
	h.WriteFiles(h.Dir, map[string]string{"user/.unison/workspace.prf": fromTheGuide(t, "(?s)```ini\n(.*?)```") + "sshargs = -F " + h.config + "\n"})
	once := fromTheGuide(t, `\n(unison .*) -repeat`)
	h.Sh("api", "mkdir node_modules")
	rig.Equal(t, "the first sync", locally(once+" >/dev/null; ls -A api"), "main.py\nold.txt")

	locally("echo host >api/main.py; rm api/old.txt")
	h.Sh("api", "echo guest >main.py; touch -d '+1 hour' main.py")
	rig.Equal(t, "a conflict", locally(once+" >/dev/null; cat api/main.py api/*conflict*"), "guest\nhost")
	h.Sh("api", "test ! -e old.txt")

	sync := h.Tool("sh", "-c", "exec "+once+" -repeat 1")
	ended := h.Start(sync)
	for _, round := range []string{"first", "second"} {
		h.Sh("api", "echo "+round+" >from-guest")
		locally("echo " + round + " >api/from-host")
		h.Eventually("both sides have both files", func() bool {
			return locally("cat api/from-guest || true") == round && h.Sh("api", "cat from-host || true") == round
		})
		h.Sbx("pause", "api")
	}
	rig.Must(t, sync.Process.Signal(os.Interrupt))
	ended()

	h.Sbx("snapshot", "api", "earlier")
	locally("echo later >api/later; " + once)
	h.Sbx("snapshot", "restore", "api", "earlier")
	h.fails(h.Tool("sh", "-c", once), 3, "On-disk archives are not identical")
	rig.Equal(t, "a new directory after a restore", locally(strings.Replace(once, " api ", " restored ", 1)+" >/dev/null; test ! -e restored/later; cat restored/main.py"), "guest")
	locally(once + " -ignorearchives")
	h.Expect("api", "cat later; rm later", "later")

	h.Sbx("rename", "api", "web")
	locally(strings.Replace(once, "sbx-api", "sbx-web", 1))
	h.Expect("web", "cat later", "later")
}
