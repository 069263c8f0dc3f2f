package e2e

import (
	"fmt"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// BenchmarkSize shows whether the cost of a capture grows with the data that
// earlier ones hold: on the file system of $TMPDIR, and on one with reflinks.
func BenchmarkSize(b *testing.B) {
	b.Run("here", measureSizes)
	b.Run("xfs", func(b *testing.B) {
		dir, _ := ownFileSystem(b, "xfs", "16G")
		b.Setenv("TMPDIR", dir)
		measureSizes(b)
	})
}

func measureSizes(b *testing.B) {
	eachDriver(b, func(d driven) {
		type side struct {
			name             string
			megabytes        int
			create, snapshot rig.Samples
			added            int64
		}
		small, large := &side{name: "small", megabytes: 200}, &side{name: "large", megabytes: 2000}
		for _, s := range []*side{small, large} {
			d.Sbx("create", s.name)
			// No part is zeros, which could be left out.
			d.Sh(s.name, fmt.Sprintf("head -c 10000000 /dev/urandom >0; for i in $(seq %d); do cp --reflink=never 0 $i; done", s.megabytes/10-1))
			d.Sbx("snapshot", s.name, s.name)
		}
		rounds := rig.Rounds(10)
		for round := range rounds {
			for _, s := range []*side{small, large} {
				settled(&s.create, func() { d.create(api.CreateRequest{Name: "new", From: s.name}) })
				d.Sbx("rm", "new")
				before := rig.JSON[api.Usage](d.Host, "df").FreeBytes
				d.Sh(s.name, fmt.Sprintf("dd if=/dev/urandom of=%d bs=1000000 count=10 conv=notrunc status=none", round))
				settled(&s.snapshot, func() {
					_, err := d.c.Snapshot(d.T.Context(), s.name, api.SnapshotRequest{})
					rig.Must(d.T, err)
				})
				// The file system's own count, since a reflink looks like a copy.
				s.added += before - rig.JSON[api.Usage](d.Host, "df").FreeBytes
			}
		}
		d.Report("create from a snapshot of 200 MB (baseline)", small.create, nil)
		d.Report("create from a snapshot of 2 GB", large.create, small.create)
		d.Report("snapshot after a 10 MB change in 200 MB (baseline)", small.snapshot, nil)
		d.Report("snapshot after a 10 MB change in 2 GB", large.snapshot, small.snapshot)
		for _, s := range []*side{small, large} {
			d.Figure(fmt.Sprintf("disk that the change and the snapshot add in %d MB", s.megabytes), float64(s.added)/float64(rounds)/1e6, "MB")
		}
	})
}
