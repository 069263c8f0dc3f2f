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

// A drive is the disk or a volume of a running guest.
type drive struct {
	*chain
	// subdir leads to it from the disk's directory, and tells its nodes from those of the others.
	subdir string
	// index is its place among the machine's drives.
	index     int
	reclaimer reclaimer
}

func (d *drive) node(l layer) string { return fmt.Sprintf("layer%d%s", int(l), d.subdir) }

func (d *drive) blockNode(l layer) object {
	return blockNode(d.node(l), fdsetPath(d.fdset(l)), l.format(), l == d.top())
}

// prepareTop adds an empty layer and has QEMU open it, for switchTop or else dropTop.
func (m *machine) prepareTop(d *drive) error {
	if err := d.push(); err != nil {
		return err
	}
	node := d.blockNode(d.top())
	node["backing"] = nil
	err := m.lendLayer(d, d.top())
	if err == nil {
		err = m.qmp.do("blockdev-add", node)
	}
	if err != nil {
		return errors.Join(err, m.dropLayers(d, d.top()))
	}
	return nil
}

// switchTop flushes the layer in use, and sends writes to the one from prepareTop instead.
func (m *machine) switchTop(d *drive) error {
	err := m.qmp.do("blockdev-snapshot", object{"node": d.node(d.sealed().top()), "overlay": d.node(d.top())})
	if _, refused := errors.AsType[*refusal](err); refused {
		return errors.Join(err, m.dropTop(d))
	}
	if err != nil {
		// Either layer may be in use now. The chain on disk is right both ways,
		// but going on could write to one that is later shared.
		m.Kill()
	}
	return err
}

func (m *machine) dropTop(d *drive) error {
	return errors.Join(m.qmp.do("blockdev-del", object{"node-name": d.node(d.top())}), m.dropLayers(d, d.top()))
}

// compact keeps a chain short, while the guest runs. A long chain is only
// slow, so a failure is logged and the next call tries again.
func (m *machine) compact(ctx context.Context, limit int) {
	for _, d := range m.drives {
		if len(d.layers) <= limit {
			continue
		}
		if err := m.merge(ctx, d); err != nil {
			fmt.Fprintf(m.console, "sbx: could not merge disk layers: %v\n", err)
		}
	}
}

func (m *machine) merge(ctx context.Context, d *drive) error {
	var sizes []int64
	for _, l := range d.layers {
		info, err := os.Stat(d.path(l))
		if err != nil {
			return err
		}
		sizes = append(sizes, info.Size())
	}
	base := mergeBase(sizes, layersAfterMerge)
	hidden := slices.Clone(d.layers[base+1 : len(sizes)-1])
	if err := m.stream(ctx, d, d.layers[base]); err != nil {
		return err
	}
	// The hidden layers may go only once the copies are durable, and switching
	// layers is the one flush of a running disk that reports its errors.
	if err := m.prepareTop(d); err != nil {
		return err
	}
	if err := m.switchTop(d); err != nil {
		return err
	}
	for _, l := range slices.Backward(hidden) {
		if err := m.qmp.do("blockdev-del", object{"node-name": d.node(l)}); err != nil {
			return err
		}
	}
	return m.dropLayers(d, hidden...)
}

// stream copies into the top layer all that lies between it and base.
func (m *machine) stream(ctx context.Context, d *drive, base layer) error {
	job := object{"id": "merge"}
	err := m.qmp.do("block-stream", object{
		"job-id": job["id"], "device": d.node(d.top()), "base-node": d.node(base), "backing-file": base.file(), "auto-dismiss": false,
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
