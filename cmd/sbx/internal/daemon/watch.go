package daemon

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"time"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

func writeLines[T any](w io.Writer, values []T) error {
	var lines bytes.Buffer
	for _, v := range values {
		if err := json.NewEncoder(&lines).Encode(v); err != nil {
			return err
		}
	}
	_, err := w.Write(lines.Bytes())
	return err
}

func (d *daemon) events(c *call, w io.Writer) error {
	filter := eventFilter(principal.Of(c.ctx))
	return d.workspaces.Events(c.ctx, api.EventsRequest{Measure: c.flag("measure")}, func(events []api.Event) error { return writeLines(w, filter(events)) })
}

func (d *daemon) audit(c *call, w io.Writer) error {
	var since time.Time
	if text := c.text("since"); text != "" && since.UnmarshalText([]byte(text)) != nil {
		return problem.New(problem.Invalid, "since=%.40q is not a time", text).Next("write it like 2026-01-31T09:00:00Z")
	}
	who := principal.Of(c.ctx)
	if who.Label != "" {
		// The log goes back to earlier workspaces of this name, which may have been anybody's.
		if named, err := d.workspaces.NamedSince(c.name); err != nil {
			return err
		} else if since.Before(named) {
			since = named
		}
	}
	err := d.workspaces.Audit(c.ctx, c.name, since, c.flag("follow"), func(events []api.AuditEvent) error {
		if err := d.checkCovered(who, c.name); err != nil {
			return err
		}
		return writeLines(w, events)
	})
	return cmp.Or(err, c.ctx.Err())
}

func (d *daemon) logs(c *call, w io.Writer) error {
	if _, err := d.workspaces.Get(c.name); err != nil {
		return err
	}
	if _, err := w.Write(nil); err != nil {
		return err
	}
	if err := d.workspaces.Logs(c.ctx, c.name, c.flag("follow"), w); c.ctx.Err() == nil {
		return err
	}
	return nil
}
