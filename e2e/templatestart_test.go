package e2e

import (
	"fmt"
	"slices"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestATemplateIsCapturedOnceItIsReady(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "SBX_POOL=1")
	web, child := uniqueName(), uniqueName()
	h.WriteFiles(h.Dir, map[string]string{
		"Dockerfile": "FROM " + busyboxImage(h),
		"child":      "FROM sbx/" + web + "\nRUN ! pidof httpd\nLABEL sbx.ready=true",
	})
	forgetLater(h, web, child)
	const start = `mkdir -p /served; cat /proc/sys/kernel/random/uuid >>/served/starts
		(sleep 0.5; echo late >/served/late) &
		sleep 0.2; exec httpd -f -p 8080 -h /served`
	built := rig.JSON[api.Template](h, "template", "build", web, "--start", start, "--port", "8080", "--ready", "test -s /served/late")
	rig.Equal(t, "its start", fmt.Sprint(*built.Start), fmt.Sprint(api.TemplateStart{Command: start, Ready: "test -s /served/late", Ports: []int{8080}}))

	// The command ran once, in the build: each workspace has the same number.
	const fetch = "wget -Y off -qO- 127.0.0.1:8080/late 127.0.0.1:8080/starts"
	h.Sbx("create", "a", "--template", web, "--env", "WHO=a")
	first := h.Sh("a", fetch)
	expectIn(h, first, "late\n")
	h.Sbx("create", "b", "--template", web)
	h.Expect("b", fetch, first)
	rig.Equal(t, "its ports", fmt.Sprint(h.Info("b").ForwardPorts), "[8080]")

	h.Eventually("the pool has one", func() bool { return spares(h) == 1 })
	before := h.Processes()
	h.Sbx("create", "c", "--template", web, "--env", "WHO=c")
	if !slices.ContainsFunc(before, func(p rig.Process) bool { return p.PID == h.ProcessesOf("c")[0].PID }) {
		t.Error("c is not from the pool")
	}
	h.Expect("c", fetch, first)
	for _, name := range []string{"a", "c"} {
		h.Expect(name, `tr '\0' '\n' </dev/shm/sbx-environ | grep ^WHO=`, "WHO="+name)
	}

	h.Sbx("set", "c", "--env", "WHO=later")
	h.Expect("c", `tr '\0' '\n' </dev/shm/sbx-environ | grep ^WHO=`, "WHO=later")

	h.Sbx("stop", "a")
	h.Eventually("a boot has started it again", func() bool { return h.Sh("a", "wget -Y off -qO- 127.0.0.1:8080/starts | wc -l") == "2" })

	// A template that fails leaves the name where it was.
	r := h.Refused(1, "the start command ended with exit code 3", "template", "build", web, "--start", "echo no database >&2; exit 3", "--port", "8080")
	expectIn(h, r.Stderr, "no database")
	h.Refused(2, "is not a port", "template", "build", web, "--port", "0")
	list := rig.JSON[[]api.Template](h, "template", "ls")
	rig.Equal(t, "its ID", list[slices.IndexFunc(list, func(t api.Template) bool { return t.Name == web })].ID, built.ID)

	// The start passes through FROM, but does not run during the steps.
	derived := rig.JSON[api.Template](h, "template", "build", child, "--file", "child")
	rig.Equal(t, "the child's start", fmt.Sprint(*derived.Start), fmt.Sprint(api.TemplateStart{Command: start, Ready: "true", Ports: []int{8080}}))
}

func TestATemplateThatNeverGetsReady(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	h := rig.New(t, "SBX_TIMEOUT_SCALE=0.05")
	h.WriteFiles(h.Dir, map[string]string{"Dockerfile": "FROM " + busyboxImage(h)})
	h.Refused(1, "nothing listens on port 81", "template", "build", "never", "--start", "httpd -p 80", "--port", "80", "--port", "81")
	r := h.Refused(1, "the ready command fails", "template", "build", "never", "--ready", "echo not yet; false")
	expectIn(h, r.Stderr, "not yet")
	h.Refused(1, "its ready command does not end", "template", "build", "never", "--ready", "sleep 1000")
}
