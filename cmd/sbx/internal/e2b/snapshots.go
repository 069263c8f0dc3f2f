package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"sbx/internal/base/units"
	"sbx/pkg/api"
)

func (s *Server) snapshot(c *call) error {
	var asked struct {
		Name   string
		Memory *bool
	}
	err := c.decode(&asked)
	var name, tag string
	if err == nil && asked.Name != "" {
		name, tag, err = s.nameToBuild(c.ctx, asked.Name)
	}
	if err != nil {
		return err
	}
	return s.inTurn(c.ctx, c.PathValue("id"), func(box sandbox) error {
		b := newBuild(cmp.Or(tag, defaultTag))
		taken, err := s.Client.Snapshot(c.ctx, box.Name, api.SnapshotRequest{Name: b.ownName(name), DiskOnly: asked.Memory != nil && !*asked.Memory})
		if err != nil {
			return err
		}
		b.Snapshot, b.Sandbox, b.Status, b.FinishedAt = taken.Name, box.ID, ready, time.Now().UTC()
		b.size, b.DiskBytes = size{taken.CPUs, int32(taken.MemoryBytes / units.MiB)}, taken.DiskBytes
		t, err := s.editTemplate(name, true, func(t *template) error {
			t.put(b)
			return nil
		})
		if err != nil {
			return errors.Join(err, s.removeBuild(b))
		}
		return c.reply(http.StatusCreated, t.describeSnapshot())
	})
}

func (t template) describeSnapshot() object {
	suffix, names := ":"+t.latest().Tags[0], t.names()
	for i := range names {
		names[i] += suffix
	}
	return object{"snapshotID": cmp.Or(t.Name, t.ID) + suffix, "names": names}
}

func (s *Server) listSnapshots(c *call) error {
	source := c.query("sandboxID")
	named, _ := s.findTemplate(c.query("name")) // if there is none, nothing matches
	all := slices.DeleteFunc(s.templates.all(), func(t template) bool {
		return t.latest().Snapshot == "" || c.query("name") != "" && t.ID != named.ID ||
			source != "" && !slices.ContainsFunc(t.Builds, func(b build) bool { return b.Sandbox == source })
	})
	return replyPage(c, all, templatePosition, template.describeSnapshot)
}
