package cluster

import (
	"fmt"
	"time"

	"sbx/internal/base/units"
	"sbx/pkg/api"
)

// Request gives the create that an applied object asks for.
func (w *Workspace) Request() (api.CreateRequest, error) {
	s := w.Spec
	req := api.CreateRequest{Template: s.Template, Image: s.Image, From: s.Snapshot, Repo: s.Repo, Ref: s.Ref, CPUs: s.CPUs, Env: s.Env, Labels: s.Labels}
	_, req.Name = w.Names()
	req.OnExpire = s.OnExpire
	for _, size := range []struct {
		field, text string
		bytes       *int64
	}{{"memory", s.Memory, &req.MemoryBytes}, {"disk", s.Disk, &req.DiskBytes}} {
		if size.text == "" {
			continue
		}
		var err error
		if *size.bytes, err = units.ParseSize(size.text); err != nil {
			return req, fmt.Errorf("spec.%s: %w", size.field, err)
		}
	}
	for _, timer := range []struct {
		field, text string
		ms          **int64
	}{{"idle", s.Idle, &req.IdleMS}, {"ttl", s.TTL, &req.TTLMS}} {
		if timer.text == "" {
			continue
		}
		d, err := units.ParseDuration(timer.text)
		if err != nil {
			return req, fmt.Errorf("spec.%s: %w", timer.field, err)
		}
		// It is rounded up, so that a tiny duration is not taken for off.
		*timer.ms = new((d + time.Millisecond - 1).Milliseconds())
	}
	return req, nil
}
