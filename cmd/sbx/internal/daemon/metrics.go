package daemon

import (
	"bytes"
	"errors"
	"io"

	"github.com/VictoriaMetrics/metrics"

	"sbx/cmd/sbx/internal/measure"
	"sbx/internal/sys/host"
)

func (d *daemon) writeMetrics(_ *call, w io.Writer) error {
	all, err := d.workspaces.List()
	snapshots, snapshotsErr := d.workspaces.Snapshots().List()
	free, freeErr := host.FreeDisk(string(d.home))
	if err := errors.Join(err, snapshotsErr, freeErr); err != nil {
		return err
	}
	var text bytes.Buffer
	measure.WriteCounts(&text, all, len(snapshots))
	metrics.WriteGaugeUint64(&text, "sbx_pool_guests", uint64(d.workspaces.PoolSize()))
	d.writeUsageMetrics(&text)
	d.metrics.WritePrometheus(&text)
	if d.tenant == "" {
		metrics.WriteGaugeUint64(&text, "sbx_disk_free_bytes", uint64(free))
		metrics.WriteProcMetrics(&text)
	}
	_, err = text.WriteTo(w)
	return err
}
