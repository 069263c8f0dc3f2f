package qemu

import (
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

// A layer is one file of the writable disk. Layer 0 is raw; the others are qcow2.
type layer int

const layerSuffix = ".layer"

func (l layer) file() string { return fmt.Sprintf("%08d%s", int(l), layerSuffix) }
func (l layer) node() string { return fmt.Sprintf("layer%d", int(l)) }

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
	}
	slices.Sort(c.layers)
	if len(c.layers) == 0 || c.layers[0] != 0 {
		return nil, problem.New(problem.Conflict, "the disk in %s has lost its first layer", dir).Next("`sbx create --from SNAPSHOT` starts from an earlier state, if there is one")
	}
	return c, nil
}

// openChain reads a chain and makes sure that its top is this disk's alone.
func openChain(dir string) (*chain, error) {
	c, err := readChain(dir)
	if err != nil {
		return nil, err
	}
	if err := c.checkHeaders(); err != nil {
		return nil, err
	}
	info, err := os.Stat(c.path(c.top()))
	if err != nil {
		return nil, err
	}
	if c.top() == 0 || info.Sys().(*syscall.Stat_t).Nlink > 1 {
		return c, c.push()
	}
	return c, nil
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
	return nil
}

// drop deletes layers that are empty, or that a higher one hides entirely.
func (c *chain) drop(layers ...layer) error {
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
	return &chain{c.dir, slices.Clone(c.layers[:len(c.layers)-1])}
}

// share makes the directory dst a disk of the same layers.
func (c *chain) share(dst string) error {
	names := []string{microvm.KernelFile, microvm.BootModulesFile, microvm.RootFile, microvm.ModulesFile}
	for _, l := range c.layers {
		names = append(names, l.file())
	}
	for _, name := range names {
		if err := durable.Share(filepath.Join(c.dir, name), filepath.Join(dst, name)); err != nil {
			return err
		}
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
