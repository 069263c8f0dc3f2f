package qemu

import (
	"context"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// minSlack is the size of unshared layers that makes a sweep worth its time.
const minSlack = 32 << 20

// A cover is the clusters of the guest's disk that some layers have.
type cover map[int64]uint64

// add reports whether the cluster was there already.
func (c cover) add(seen int64) bool {
	word, bit := seen/cluster/64, uint64(1)<<(seen/cluster%64)
	had := c[word]&bit != 0
	c[word] |= bit
	return had
}

// eachHidden goes down the chain, and gives for each overlay the places in its
// file of the clusters that a higher one hides.
func (c *chain) eachHidden(ctx context.Context, visit func(l layer, hidden []int64) error) error {
	above := cover{}
	for _, l := range slices.Backward(c.layers[1:]) {
		o, err := openOverlay(c.path(l))
		if err != nil {
			return err
		}
		var hidden []int64
		err = o.each(ctx, func(seen, stored int64) error {
			if above.add(seen) && stored != 0 {
				hidden = append(hidden, stored)
			}
			return nil
		})
		o.Close()
		if err == nil {
			slices.Sort(hidden)
			err = visit(l, hidden)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A reclaimer gives the host back the clusters that a running guest has
// replaced, in the layers that no other disk has. Only a sealed layer counts as
// hiding another, since it is on stable storage and its tables no longer change.
type reclaimer struct {
	// layers and sole are what the last sweep went by.
	layers, sole []layer
}

func (r *reclaimer) reclaim(ctx context.Context, sealed *chain) error {
	var sole []layer
	var bytes int64
	for i := 1; i < len(sealed.layers)-1; i++ {
		info, err := os.Stat(sealed.path(sealed.layers[i]))
		if err != nil {
			return err
		}
		if st := info.Sys().(*syscall.Stat_t); st.Nlink == 1 {
			sole, bytes = append(sole, sealed.layers[i]), bytes+st.Blocks*512
		}
	}
	if bytes < minSlack || slices.Equal(sole, r.sole) && slices.Equal(sealed.layers, r.layers) {
		return nil
	}
	// Damaged tables could pass off a cluster as hidden.
	for _, l := range sealed.layers[1:] {
		if err := checkTables(ctx, sealed.path(l)); err != nil {
			r.layers, r.sole = sealed.layers, sole
			return err
		}
	}
	err := sealed.eachHidden(ctx, func(l layer, hidden []int64) error {
		if !slices.Contains(sole, l) {
			return nil
		}
		return punchClusters(ctx, sealed.path(l), hidden)
	})
	if err == nil {
		r.layers, r.sole = sealed.layers, sole
	}
	return err
}

// punchClusters takes them in order.
func punchClusters(ctx context.Context, path string, clusters []int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	for len(clusters) > 0 && ctx.Err() == nil {
		n := 1
		for n < len(clusters) && clusters[n] == clusters[n-1]+cluster {
			n++
		}
		if err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, clusters[0], int64(n)*cluster); err != nil {
			return err
		}
		clusters = clusters[n:]
	}
	return context.Cause(ctx)
}
