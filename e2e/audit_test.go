package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
)

func TestAudit(t *testing.T) {
	h := rig.New(t)
	h.Sbx("create", "box", "--egress", "none")
	follow := h.Start(h.Command("audit", "box", "--follow"))
	rig.Equal(t, "the exit code", h.Try("exec", "box", "--user", "root", "--", "sh", "-c", "exit 3", "\x1b[2J\nforged").Code, 3)
	h.Sbx("snapshot", "box", "kept")
	h.Sbx("fork", "box", "child")
	h.Sbx("pause", "box")
	h.Sbx("daemon", "stop")
	rig.Equal(t, "the exit code of a follower that lost its daemon", follow().Code, 1)
	follow = h.Start(h.Command("audit", "box", "--follow"))
	since := time.Now()
	h.Sbx("stop", "box")
	h.Sbx("rm", "box")

	var kinds []string
	for _, e := range auditOf(h, "box") {
		if kinds = append(kinds, string(e.Kind)); e.ExitCode != nil {
			rig.Equal(t, "the command", fmt.Sprint(e.User, *e.ExitCode, e.Argv[:3]), "root3 [sh -c exit 3]")
		}
	}
	rig.Equal(t, "the events", strings.Join(kinds, " "), "created policy resumed exec exit snapshot forked paused resumed stopped removed")
	rig.Equal(t, "the events since then", len(auditOf(h, "box", "--since", since.Format(time.RFC3339Nano))), 3)
	if r := follow(); r.Code != 0 || strings.Count(r.Stdout, "\n") != len(kinds) || strings.Contains(r.Stdout, "\x1b") {
		t.Errorf("the follower: %s", r)
	}
	expectIn(h, h.Sbx("audit", "child"), "as a fork of box", "egress none")

	h.Sbx("rm", h.Sbx("create", "brief", "--audit-keep", "0"))
	h.Eventually("the log has expired", func() bool { return h.Try("audit", "brief").Code == 1 })
}
