package store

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

	"sbx/internal/sys/durable"
)

const (
	headName    = "head"
	layerSuffix = ".layer"
	maxLayer    = 1<<(64-blockBits) - 1
	// maxTopSize is the length, holes included, at which a top layer is sealed
	// when it is next opened, well short of what file systems allow a file.
	maxTopSize = 1 << 40
)

// Files are the open files of a disk. They are all that a [Store] needs of the host.
type Files struct {
	Head *os.File
	// Layers are in the order of their numbers.
	Layers []Layer
	// HeadDamaged says that the head had to be taken from its copy.
	HeadDamaged bool
}

// A Layer is an open layer file.
type Layer struct {
	Number uint32
	File   *os.File
	// ReadOnly, unless nil, is a top layer opened for reading alone. It is what is mapped once the
	// layer is sealed, since a mapping keeps the access of its file.
	ReadOnly *os.File
}

// Close passes over a file that is nil.
func (l Layer) Close() {
	l.File.Close()
	l.ReadOnly.Close()
}

func (f Files) Close() {
	f.Head.Close()
	for _, l := range f.Layers {
		l.Close()
	}
}

func layerName(number uint32) string { return strconv.FormatUint(uint64(number), 10) + layerSuffix }

func layerPath(dir string, number uint32) string { return filepath.Join(dir, layerName(number)) }

type layerInfo struct {
	number uint32
	// size is the length, and taken the room on the host.
	size, taken int64
	// sole says that no other disk has it.
	sole bool
}

// listLayers gives a disk's layers in order. The last is the top one.
func listLayers(dir string) ([]layerInfo, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var layers []layerInfo
	for _, e := range entries {
		digits, ok := strings.CutSuffix(e.Name(), layerSuffix)
		number, err := strconv.ParseUint(digits, 10, 64-blockBits)
		// QEMU's layers have such names too, but with zeros in front.
		if !ok || err != nil || layerName(uint32(number)) != e.Name() {
			continue
		}
		info, err := e.Info()
		if err != nil {
			return nil, err
		}
		st := info.Sys().(*syscall.Stat_t)
		layers = append(layers, layerInfo{uint32(number), info.Size(), st.Blocks * 512, st.Nlink == 1})
	}
	if len(layers) == 0 {
		return nil, damaged("%s has no layers", dir)
	}
	slices.SortFunc(layers, func(a, b layerInfo) int { return int(a.number) - int(b.number) })
	return layers, nil
}

// OpenFiles opens the disk in dir for the one guest that is to run on it.
// It replaces a damaged head with its copy.
func OpenFiles(dir string) (files Files, err error) {
	layers, err := listLayers(dir)
	if err != nil {
		return Files{}, err
	}
	// A top layer with other links was copied by something other than Clone.
	if top := layers[len(layers)-1]; top.size > maxTopSize || !top.sole {
		if err := createLayer(dir, top.number+1); err != nil {
			return Files{}, err
		}
		layers = append(layers, layerInfo{number: top.number + 1, sole: true})
	}
	return openFiles(dir, layers, os.O_RDWR)
}

// OpenFilesReadOnly opens a disk that will not be changed.
func OpenFilesReadOnly(dir string) (Files, error) {
	layers, err := listLayers(dir)
	if err != nil {
		return Files{}, err
	}
	return openFiles(dir, layers, os.O_RDONLY)
}

// openFiles opens the head and the top layer with access. Sealed layers are only read.
func openFiles(dir string, layers []layerInfo, access int) (Files, error) {
	files, err := openAny(dir, layers, access)
	if err != nil {
		return Files{}, err
	}
	h, err := files.head()
	if err == nil && files.HeadDamaged && access == os.O_RDWR {
		files.Head.Close()
		path := filepath.Join(dir, headName)
		if err = durable.WriteFile(path, h.encode(), 0o600); err == nil {
			files.Head, err = os.OpenFile(path, access, 0)
		}
	}
	if err != nil {
		files.Close()
		return Files{}, err
	}
	return files, nil
}

// openAny is openFiles for a disk that may have no head at all.
func openAny(dir string, layers []layerInfo, access int) (files Files, err error) {
	if files.Head, err = os.OpenFile(filepath.Join(dir, headName), access, 0); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for i := 0; err == nil && i < len(layers); i++ {
		flag := os.O_RDONLY
		if i == len(layers)-1 {
			flag = access
		}
		l := Layer{Number: layers[i].number}
		if l.File, err = os.OpenFile(layerPath(dir, l.Number), flag, 0); err == nil {
			files.Layers = append(files.Layers, l)
		}
	}
	if err != nil {
		files.Close()
		return Files{}, err
	}
	_, err = readHead(files.Head)
	files.HeadDamaged = errors.Is(err, ErrDamaged)
	return files, nil
}

// createLayer makes an empty layer, if it is not there, and syncs dir.
func createLayer(dir string, number uint32) error {
	if number > maxLayer {
		return fmt.Errorf("the disk has been through %d snapshots, which is all that it can number", maxLayer)
	}
	f, err := os.OpenFile(layerPath(dir, number), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(f.Close(), durable.Sync(dir))
}

// AddLayer makes and opens the layer to give to [Store.Seal]. If that never
// happens, the disk is none the worse for it.
func AddLayer(dir string) (Layer, error) {
	layers, err := listLayers(dir)
	if err != nil {
		return Layer{}, err
	}
	l := Layer{Number: layers[len(layers)-1].number + 1}
	if err := createLayer(dir, l.Number); err != nil {
		return Layer{}, err
	}
	l.File, err = os.OpenFile(layerPath(dir, l.Number), os.O_RDWR, 0)
	return l, err
}

// OpenReadOnly opens what [Layer.ReadOnly] needs.
func (l Layer) OpenReadOnly() (*os.File, error) { return os.Open(l.File.Name()) }

// Revoke sees to it that no process can write to the layers of a finished capture of the disk in dir.
func Revoke(dir string, c Capture) error {
	layers, err := listLayers(dir)
	for i := 0; err == nil && i < len(layers)-1; i++ {
		// One that is shared has been through this.
		if l := layers[i]; l.sole && slices.Contains(c.Layers, l.number) {
			err = durable.Revoke(layerPath(dir, l.number))
		}
	}
	return err
}

// Publish makes dst a disk from a synced capture of the running disk in src,
// and takes out of src the layers that it no longer needs.
func Publish(src, dst string, c Capture) error {
	h, err := decodeHead(c.Head)
	if err != nil {
		return err
	}
	layers, err := listLayers(src)
	if err != nil {
		return err
	}
	top := layers[len(layers)-1].number
	var keep []uint32
	for _, l := range layers[:len(layers)-1] {
		if slices.Contains(c.Layers, l.number) {
			keep = append(keep, l.number)
		} else if err := os.Remove(layerPath(src, l.number)); err != nil {
			return err
		}
	}
	return assemble(src, dst, h, keep, top)
}

// Clone makes dst a disk with the contents of src, on which no guest is running.
func Clone(src, dst string) error {
	layers, err := listLayers(src)
	if err != nil {
		return err
	}
	files, err := openFiles(src, layers, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer files.Close()
	h, err := files.head()
	if err != nil {
		return err
	}
	var keep []uint32
	for _, l := range layers {
		if l.size > 0 {
			keep = append(keep, l.number)
		}
	}
	if h.Open {
		if h, err = flushJournal(src, files, h, keep); err != nil {
			return err
		}
	}
	// Sealing is no more than putting a layer on top, which several can do at once.
	top := layers[len(layers)-1].number
	if slices.Contains(keep, top) {
		top++
	}
	if err := createLayer(src, top); err != nil {
		return err
	}
	return assemble(src, dst, h, keep, top)
}

// flushJournal flushes what a killed guest left in the page cache, and gives a head
// under which all of it outlasts this boot of the host.
func flushJournal(dir string, files Files, h head, layers []uint32) (head, error) {
	boot, err := BootID()
	if err != nil || boot != h.Boot {
		return h, err
	}
	for _, number := range layers {
		if err := durable.Sync(layerPath(dir, number)); err != nil {
			return h, err
		}
	}
	// With their number known, a record that is damaged later is not taken for the end.
	if s, err := Open(files, Options{Boot: boot}); err == nil {
		h.Synced = s.replayed
	}
	return h, nil
}

func assemble(src, dst string, h head, layers []uint32, top uint32) error {
	if err := os.Mkdir(dst, 0o700); err != nil {
		return err
	}
	for _, number := range layers {
		if err := durable.Share(layerPath(src, number), layerPath(dst, number)); err != nil {
			return err
		}
	}
	// Making all the files before the first flush lets one commit of the host's journal do.
	path := filepath.Join(dst, headName)
	for name, data := range map[string][]byte{path: h.encode(), layerPath(dst, top): nil} {
		if err := os.WriteFile(name, data, 0o600); err != nil {
			return err
		}
	}
	return durable.Sync(path, dst)
}
