package qemu

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver/internal/microvm"
)

// A layer is one file of the writable disk or of a volume. Layer 0 is raw; the others are qcow2.
type layer int

const (
	layerSuffix = ".layer"
	// markSuffix ends the name of an empty file that says that a layer was made.
	// Nothing else would tell a chain that has lost its top from an older one.
	markSuffix = ".made"
)

func (l layer) file() string { return fmt.Sprintf("%08d%s", int(l), layerSuffix) }
func (l layer) mark() string { return fmt.Sprintf("%08d%s", int(l), markSuffix) }

func (l layer) format() string {
	if l == 0 {
		return "raw"
	}
	return "qcow2"
}

// A chain is the layers of a disk directory, lowest first.
//
// The listing of the directory is the only record of it, and QEMU is told each
// layer, never left to follow the names in their headers. An empty layer on
// top changes nothing, so adding one is safe under a crash at any moment.
// Disks share layers by hard links, so the file system frees each with its last user.
type chain struct {
	dir    string
	layers []layer
	// marked is the highest layer with a mark.
	marked layer
}

func readChain(dir string) (*chain, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	c := &chain{dir: dir}
	for _, e := range entries {
		if n, err := strconv.Atoi(strings.TrimSuffix(e.Name(), layerSuffix)); err == nil && layer(n).file() == e.Name() {
			c.layers = append(c.layers, layer(n))
		}
		if n, err := strconv.Atoi(strings.TrimSuffix(e.Name(), markSuffix)); err == nil && layer(n).mark() == e.Name() {
			c.marked = max(c.marked, layer(n))
		}
	}
	slices.Sort(c.layers)
	if len(c.layers) == 0 || c.layers[0] != 0 {
		return nil, problem.New(problem.Conflict, "the disk in %s has lost its first layer", dir).Next("`sbx create --from SNAPSHOT` starts from an earlier state, if there is one")
	}
	return c, nil
}

// readWholeChain refuses one that lacks a layer.
func readWholeChain(dir string) (*chain, error) {
	c, err := readChain(dir)
	if err != nil {
		return nil, err
	}
	return c, c.checkLinks()
}

// openChain reads a chain and makes sure that its top is this disk's alone. A volume
// that was never captured is written in place, so that what its guest frees goes back to the host.
func openChain(dir string) (*chain, error) {
	c, err := readWholeChain(dir)
	if err != nil {
		return nil, err
	}
	if c.top() == 0 && !isLayeredVolume(dir) || !c.ownsTop() {
		return c, c.push()
	}
	return c, nil
}

// ownsTop reports whether the top layer may be written to.
func (c *chain) ownsTop() bool {
	info, err := os.Stat(c.path(c.top()))
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 && !microvm.HasSums(c.path(c.top()))
}

// checkLinks says whether each layer is there that the top one rests on, and has a header that sbx could have written.
func (c *chain) checkLinks() error {
	missing := func(name string) error {
		return problem.New(problem.Conflict, "the disk in %s has lost its layer %q", c.dir, name).Next("`sbx doctor --state` says what can be saved")
	}
	if c.marked > c.top() {
		return missing(c.marked.file())
	}
	// A merge that was cut short leaves layers that nothing rests on.
	next := c.top().file()
	for _, l := range slices.Backward(c.layers[1:]) {
		o, err := openOverlay(c.path(l))
		if err != nil {
			return err
		}
		if l.file() == next {
			next = o.below()
		}
		o.Close()
	}
	if next != layer(0).file() {
		return missing(next)
	}
	return nil
}

func (c *chain) top() layer          { return c.layers[len(c.layers)-1] }
func (c *chain) path(l layer) string { return filepath.Join(c.dir, l.file()) }

// push adds an empty layer.
func (c *chain) push() error {
	size, err := c.size()
	if err != nil {
		return err
	}
	return c.pushSized(size)
}

func (c *chain) pushSized(size int64) error {
	next, temp := c.top()+1, filepath.Join(c.dir, "next")
	defer os.Remove(temp)
	if err := writeOverlay(temp, size, c.top()); err != nil {
		return fmt.Errorf("add a disk layer: %w", err)
	}
	if err := durable.Rename(temp, c.path(next)); err != nil {
		return err
	}
	c.layers = append(c.layers, next)
	_ = c.mark(c.dir) // It only helps to notice damage.
	return nil
}

// mark needs no flush of its own, as long as the top layer's name has had one.
func (c *chain) mark(dir string) error {
	return os.WriteFile(filepath.Join(dir, c.top().mark()), nil, 0o600)
}

// drop deletes layers that are empty, or that a higher one hides entirely.
func (c *chain) drop(layers ...layer) error {
	// What is left of a layer after a crash must not be taken for that of a later one with its number.
	for _, l := range layers {
		for _, path := range []string{filepath.Join(c.dir, l.mark()), microvm.SumsOf(c.path(l))} {
			if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	if err := durable.Sync(c.dir); err != nil {
		return err
	}
	for _, l := range layers {
		if err := os.Remove(c.path(l)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		c.layers = slices.DeleteFunc(c.layers, func(other layer) bool { return other == l })
	}
	return durable.Sync(c.dir)
}

// sealed gives the chain under the top, which nothing writes to any more.
func (c *chain) sealed() *chain {
	return &chain{dir: c.dir, layers: slices.Clone(c.layers[:len(c.layers)-1])}
}

// share makes the directory dst a disk of the same layers, which nothing writes to
// any more. Those that have no checksums get them, which for a capture is just the last.
func (c *chain) share(ctx context.Context, dst string) error {
	var names []string
	for _, l := range c.layers {
		if err := microvm.WriteSums(ctx, c.path(l)); err != nil {
			return err
		}
		names = append(names, l.file())
	}
	if !isLayeredVolume(c.dir) {
		if err := microvm.ShareImages(c.dir, dst); err != nil {
			return err
		}
	}
	if err := errors.Join(microvm.ShareWithSums(c.dir, dst, names...), c.mark(dst)); err != nil {
		return err
	}
	return durable.Sync(dst)
}

// mergeBase picks the highest layer to keep when the upper ones are merged
// into the top. It takes in every layer that is not much larger than all above
// it, so that sizes fall geometrically and a byte is copied only a logarithmic
// number of times. sizes runs from the lowest layer; the result indexes it.
func mergeBase(sizes []int64, maxKept int) int {
	base := len(sizes) - 2
	merged := sizes[base+1]
	// Layer 0 stays: it is as large as the disk, though nearly all of it is holes.
	for ; base > 0 && (sizes[base] <= 2*merged || base >= maxKept); base-- {
		merged += sizes[base]
	}
	return base
}
