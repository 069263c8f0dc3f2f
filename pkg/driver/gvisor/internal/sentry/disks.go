package sentry

import (
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"sbx/pkg/driver/gvisor/internal/control"
	"sbx/pkg/driver/internal/store"
)

// The sources of the mounts, as saved memory names them.
const (
	diskSource    = "disk"
	payloadSource = "payload"
	volumeSource  = "volume-"
)

// A disk is a store, with the files that keep its descriptors open.
type disk struct {
	*store.Store
	source string
	files  store.Files
}

func layerOf(l control.Layer) store.Layer {
	layer := store.Layer{Number: l.Number, File: os.NewFile(uintptr(l.File), "layer")}
	if l.ReadOnly != 0 {
		layer.ReadOnly = os.NewFile(uintptr(l.ReadOnly), "layer")
	}
	return layer
}

func openDisk(source string, d control.Disk, opts store.Options) (_ *disk, err error) {
	opened := &disk{source: source, files: store.Files{Head: os.NewFile(uintptr(d.Head), "head")}}
	for _, l := range d.Layers {
		opened.files.Layers = append(opened.files.Layers, layerOf(l))
	}
	opened.Store, err = store.Open(opened.files, opts)
	return opened, err
}

func (s *sandbox) openDisks() (err error) {
	for i, d := range s.config.Disks {
		source := diskSource
		if i > 0 {
			source = volumeSource + strconv.Itoa(i-1)
		}
		opened, err := openDisk(source, d, store.Options{Boot: s.config.HostBoot, Limit: d.Bytes, Reserve: s.config.HostReserve})
		if err != nil {
			return err
		}
		s.disks = append(s.disks, opened)
	}
	s.payload, err = openDisk(payloadSource, s.config.Payload, store.Options{})
	return err
}

// eachDisk goes on after a failure.
func (s *sandbox) eachDisk(do func(*store.Store) error) (err error) {
	for _, d := range s.disks {
		err = errors.Join(err, do(d.Store))
	}
	return err
}

func (s *sandbox) stores() map[string]*store.Store {
	stores := map[string]*store.Store{payloadSource: s.payload.Store}
	for _, d := range s.disks {
		stores[d.source] = d.Store
	}
	return stores
}

// sealed follows a Seal: once that is finished, the layers that the capture left out can go,
// and the others are only read. The supervisor checks that, and shares a copy of any that could be written.
func (d *disk) sealed(capture *store.Capture, top store.Layer) (err error) {
	d.files.Layers = append(slices.Clone(d.files.Layers), top)
	if *capture, err = d.Finish(*capture); err != nil {
		return err
	}
	d.files.Layers = slices.DeleteFunc(d.files.Layers, func(l store.Layer) bool {
		if l.Number == top.Number || slices.Contains(capture.Layers, l.Number) {
			return false
		}
		d.Forget(l.Number)
		l.Close()
		return true
	})
	for _, l := range d.files.Layers {
		if l.Number != top.Number && l.ReadOnly != nil {
			err = errors.Join(err, unix.Dup3(int(l.ReadOnly.Fd()), int(l.File.Fd()), unix.O_CLOEXEC))
		}
	}
	return err
}

// halt leaves a stopped guest's disks as a pause would: with checksums, and no journal.
func (s *sandbox) halt() error {
	s.freeze()
	return s.eachDisk((*store.Store).Settle)
}
