package layerstore

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// A Host is the side of transfers that is in a state directory. Only the daemon has one.
type Host struct {
	Home layout.Home

	// linking lets a count of links be relied on. See [localFile.link].
	linking sync.Mutex
	// arriving has a channel for each file of [layout.Home.Partial] that is in use, which is closed after that.
	arriving sync.Map
}

// An identity changes whenever a file does. It leaves out ctime, which each new link changes.
type identity struct {
	Inode    uint64 `json:"inode"`
	Length   int64  `json:"length"`
	Modified int64  `json:"modified"`
}

func identify(info fs.FileInfo) identity {
	return identity{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.ModTime().UnixNano()}
}

// An indexEntry spares reading a file again. It needs no flush: one that is lost or torn fails to parse or to match.
type indexEntry struct {
	identity
	Layers []Layer `json:"layers"`
}

func (h *Host) indexPath(id identity) string {
	return filepath.Join(h.Home.LayerIndex(), strconv.FormatUint(id.Inode, 10))
}

func (h *Host) recall(id identity) (_ []Layer, known bool) {
	var e indexEntry
	text, err := os.ReadFile(h.indexPath(id))
	if err != nil || len(text) < 64 || digestOf(text[64:]) != string(text[:64]) || json.Unmarshal(text[64:], &e) != nil || e.identity != id {
		return nil, false
	}
	return e.Layers, true
}

// remember is only for a file that nothing writes to any more.
func (h *Host) remember(id identity, layers []Layer) {
	text, _ := json.Marshal(indexEntry{id, layers})
	if os.MkdirAll(h.Home.LayerIndex(), 0o700) == nil {
		_ = os.WriteFile(h.indexPath(id), append([]byte(digestOf(text)), text...), 0o600)
	}
}

// Describe reads a capture, but for the files that it has read before.
func (h *Host) Describe(ctx context.Context, dir layout.Machine) (*Manifest, error) {
	m := &Manifest{}
	err := fs.WalkDir(os.DirFS(string(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		f, err := h.describeFile(ctx, dir, name)
		m.Files = append(m.Files, f)
		return err
	})
	if err != nil {
		return nil, err
	}
	// What could not be read back must not be sent.
	m.Format = format
	return m, m.check()
}

func (h *Host) describeFile(ctx context.Context, dir layout.Machine, name string) (File, error) {
	f, err := os.Open(filepath.Join(string(dir), name))
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return File{}, err
	}
	file := File{Path: name, Length: info.Size(), Executable: info.Mode()&0o100 != 0}
	if file.Length <= maxInline {
		file.Data, err = os.ReadFile(f.Name())
		return file, err
	}
	var known bool
	if file.Layers, known = h.recall(identify(info)); known {
		return file, nil
	}
	windows, err := windowsOf(f)
	if err != nil {
		return file, err
	}
	reading := newMeter("Reading "+name, int64(len(windows))*windowSize)
	err = each(ctx, windows, func(ctx context.Context, l *Layer, buffer []byte) error {
		data, err := readLayer(f, l.Window, buffer)
		if err == nil {
			*l = data.describe(l.Window)
			reading.add(ctx, windowSize)
		}
		return err
	})
	if err != nil {
		return file, err
	}
	for _, l := range windows {
		if l.Bytes > 0 {
			file.Layers = append(file.Layers, *l)
		}
	}
	h.remember(identify(info), file.Layers)
	return file, nil
}

// windowsOf gives those that are not all holes, with only their numbers filled in.
func windowsOf(f *os.File) (windows []*Layer, _ error) {
	err := durable.EachExtent(f, func(offset, length int64) error {
		for w := offset / windowSize; w*windowSize < offset+length; w++ {
			if len(windows) == 0 || windows[len(windows)-1].Window != w {
				windows = append(windows, &Layer{Window: w})
			}
		}
		return nil
	})
	return windows, err
}

// Tidy forgets the files that have gone, and deletes what interrupted fetches left and stale says is old enough.
func (h *Host) Tidy(stale func(fs.FileInfo) bool) (err error) {
	if indexed, _ := os.ReadDir(h.Home.LayerIndex()); len(indexed) > 0 {
		live := map[string]bool{}
		h.eachLocalFile(func(f localFile) { live[h.indexPath(f.id)] = true })
		for _, e := range indexed {
			if path := filepath.Join(h.Home.LayerIndex(), e.Name()); !live[path] {
				err = errors.Join(err, os.RemoveAll(path))
			}
		}
	}
	partial, _ := os.ReadDir(h.Home.Partial()) // there may be none
	for _, e := range partial {
		if release := h.tryArrival(e.Name()); release != nil {
			if info, gone := e.Info(); gone == nil && stale(info) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(h.Home.Partial(), e.Name())))
			}
			release()
		}
	}
	return err
}
