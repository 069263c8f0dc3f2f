package tui

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/envvar"
	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// A fact is one line of the detail pane.
type fact struct{ label, value string }

func (r row) facts(now time.Time) []fact {
	var all []fact
	if r.isSnapshot {
		all = snapshotFacts(r.snapshot, now)
	} else {
		all = workspaceFacts(r.workspace, now)
	}
	return slices.DeleteFunc(all, func(f fact) bool { return f.value == "" })
}

func workspaceFacts(w *api.Workspace, now time.Time) []fact {
	origin := "made "
	if w.Parent != "" {
		origin = "forked from " + w.Parent + " "
	} else if w.Snapshot != "" {
		origin = "made from " + w.Snapshot + " "
	}
	var listening string
	if w.Activity != nil {
		listening = ports(w.Activity)
	}
	return []fact{
		{"problem", w.Problem},
		{"machine", list(w.Template, w.Driver, shape(w.CPUs, w.MemoryBytes, w.DiskBytes), ago(origin, w.CreatedAt, now))},
		{"repo", list(w.Repo, w.Head())},
		{"git", describeGit(w.Git, now)},
		{"timers", describeTimers(w, now)},
		{"ports", listening},
		{"labels", list(envvar.List(w.Labels)...)},
	}
}

func snapshotFacts(s *api.Snapshot, now time.Time) []fact {
	holds, kept := "files", ""
	if s.Memory {
		holds = "files and processes"
	}
	if s.ExpiresAt != nil {
		kept = "for " + countdown(s.ExpiresAt, now).text + " more, because its workspace expired"
	}
	return []fact{
		{"problem", s.Problem},
		{"holds", list(holds+" of "+s.Workspace, ago("taken ", s.CreatedAt, now))},
		{"machine", list(s.Template, s.Driver, shape(s.CPUs, s.MemoryBytes, s.DiskBytes))},
		{"repo", list(s.Repo, s.Head())},
		{"kept", kept},
	}
}

// describeGit spells out the first checkout, and counts the rest.
func describeGit(checkouts []api.GitState, now time.Time) string {
	if len(checkouts) == 0 {
		return ""
	}
	s := checkouts[0]
	parts := []string{api.GitState{Branch: s.Branch, Commit: s.Commit}.Summary()}
	for _, count := range []struct {
		n    int
		what string
	}{{s.Dirty, "dirty"}, {s.Ahead, "ahead"}, {s.Behind, "behind"}, {s.Stashes, "stashed"}, {len(checkouts) - 1, "more checked out"}} {
		if count.n > 0 {
			parts = append(parts, fmt.Sprint(count.n, " ", count.what))
		}
	}
	return list(append(parts, ago("seen ", s.CheckedAt, now), s.Problem)...)
}

func describeTimers(w *api.Workspace, now time.Time) string {
	idle, expiry, hold := "never idles", "no TTL", ""
	if w.IdleMS > 0 {
		idle = "sleeps after " + units.FormatDuration(time.Duration(w.IdleMS)*time.Millisecond) + " idle"
	}
	if w.ExpiresAt != nil {
		expiry = fmt.Sprintf("will %s in %s", cmp.Or(w.OnExpire, api.ExpirePause), countdown(w.ExpiresAt, now).text)
	} else if w.ExpiredAt != nil {
		expiry = ago("expired ", *w.ExpiredAt, now)
	}
	if w.Held {
		hold = "only r wakes it"
	}
	checkpoints := ""
	if w.CheckpointEveryMS > 0 {
		checkpoints = "checkpoints every " + units.FormatDuration(time.Duration(w.CheckpointEveryMS)*time.Millisecond)
	}
	offload := ""
	if w.Offloaded != "" {
		offload = string(w.State) + " in S3"
	} else if w.OffloadAfterMS > 0 {
		offload = "offloads after " + units.FormatDuration(time.Duration(w.OffloadAfterMS)*time.Millisecond) + " asleep"
	}
	return list(offload, idle, expiry, checkpoints, hold)
}

func shape(cpus int, memory, disk int64) string {
	if cpus == 0 {
		return ""
	}
	return fmt.Sprintf("%d CPU, %s, %s disk", cpus, units.FormatSize(memory), units.FormatSize(disk))
}

func ago(what string, at, now time.Time) string {
	if at.IsZero() {
		return ""
	}
	return what + units.FormatDuration(max(now.Sub(at), time.Second)) + " ago"
}

func list(items ...string) string {
	return strings.Join(slices.DeleteFunc(items, func(item string) bool { return item == "" }), " · ")
}
