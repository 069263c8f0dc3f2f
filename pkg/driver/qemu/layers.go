package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"
)

// Each snapshot, and each start of a clone, adds a layer. Merging before a
// snapshot is cheaper, since all its forks share the result, so a start merges later.
const (
	maxLayers        = 12
	maxLayersAtStart = 24
	layersAfterMerge = 8
)

// prepareTop adds an empty layer and has QEMU open it, for switchTop.
func (m *machine) prepareTop() error {
	if err := m.disk.push(); err != nil {
		return err
	}
	top := m.disk.top()
	node := blockNode(top.node(), top.file(), top.format(), true)
	node["backing"] = nil
	if err := m.qmp.do("blockdev-add", node); err != nil {
		return errors.Join(err, m.disk.drop(top))
	}
	return nil
}

// switchTop calls before, and then flushes the layer in use and sends writes
// to the one from prepareTop instead.
func (m *machine) switchTop(before func() error) error {
	top := m.disk.top()
	err := before()
	if err == nil {
		err = m.qmp.do("blockdev-snapshot", object{"node": m.disk.sealed().top().node(), "overlay": top.node()})
		if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
			// Either layer may be in use now. The chain on disk is right both ways,
			// but going on could write to one that is later shared.
			m.Kill()
			return err
		}
	}
	if err != nil {
		return errors.Join(err, m.qmp.do("blockdev-del", object{"node-name": top.node()}), m.disk.drop(top))
	}
	return nil
}

// compact keeps a chain short, while the guest runs. A long chain is only
// slow, so a failure is logged and the next call tries again.
func (m *machine) compact(ctx context.Context, limit int) {
	if len(m.disk.layers) <= limit {
		return
	}
	if err := m.merge(ctx); err != nil {
		fmt.Fprintf(m.console, "sbx: could not merge disk layers: %v\n", err)
	}
}

func (m *machine) merge(ctx context.Context) error {
	var sizes []int64
	for _, l := range m.disk.layers {
		info, err := os.Stat(m.disk.path(l))
		if err != nil {
			return err
		}
		sizes = append(sizes, info.Size())
	}
	base := mergeBase(sizes, layersAfterMerge)
	hidden := slices.Clone(m.disk.layers[base+1 : len(sizes)-1])
	if err := m.stream(ctx, m.disk.layers[base]); err != nil {
		return err
	}
	// The hidden layers may go only once the copies are durable, and switching
	// layers is the one flush of a running disk that reports its errors.
	if err := m.prepareTop(); err != nil {
		return err
	}
	if err := m.switchTop(func() error { return nil }); err != nil {
		return err
	}
	for _, l := range slices.Backward(hidden) {
		if err := m.qmp.do("blockdev-del", object{"node-name": l.node()}); err != nil {
			return err
		}
	}
	return m.disk.drop(hidden...)
}

// stream copies into the top layer all that lies between it and base.
func (m *machine) stream(ctx context.Context, base layer) error {
	job := object{"id": "merge"}
	err := m.qmp.do("block-stream", object{
		"job-id": job["id"], "device": m.disk.top().node(), "base-node": base.node(), "backing-file": base.file(), "auto-dismiss": false,
	})
	for pause := time.Millisecond; err == nil; pause = min(2*pause, 50*time.Millisecond) {
		time.Sleep(pause)
		var jobs []struct{ Status, Error string }
		if err = m.qmp.call("query-jobs", nil, &jobs); err != nil || len(jobs) != 1 {
			return errors.Join(err, errors.New("the job is gone"))
		}
		if jobs[0].Status == "concluded" {
			if err = m.qmp.do("job-dismiss", job); jobs[0].Error != "" {
				err = errors.New(jobs[0].Error)
			}
			break
		}
		if ctx.Err() != nil {
			_ = m.qmp.do("job-cancel", job) // refused if it has just ended, which the next round sees
		}
	}
	return err
}
