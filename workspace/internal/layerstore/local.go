package layerstore

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"sbx/internal/state/layout"
)

// A localFile is a large file that the host has, which may spare a download.
type localFile struct {
	path       string
	id         identity
	executable bool
	// atRest is true outside a workspace, where no guest or supervisor changes it.
	atRest bool
}

// eachLocalFile passes over what cannot be read, since files come and go meanwhile.
func (h *Host) eachLocalFile(see func(localFile)) {
	walk := func(root string, atRest bool) {
		_ = filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
			if err != nil || !e.Type().IsRegular() {
				return nil
			}
			if info, err := e.Info(); err == nil && info.Size() > maxInline {
				see(localFile{path, identify(info), info.Mode()&0o100 != 0, atRest})
			}
			return nil
		})
	}
	for _, root := range []string{h.Home.Bases(), h.Home.Setups(), h.Home.Snapshots()} {
		walk(root, true)
	}
	for _, root := range []string{h.Home.Workspaces(), h.Home.Removed()} {
		entries, _ := os.ReadDir(root)
		for _, e := range entries {
			walk(string(layout.Workspace(filepath.Join(root, e.Name())).Machine()), false)
		}
	}
}

// lookalikes gives the host's files by their length, each once. Layers are at fixed
// offsets, and the files of a lineage keep their lengths, so no others are worth a look.
func (h *Host) lookalikes(files []File) map[int64][]localFile {
	found, seen := map[int64][]localFile{}, map[identity]bool{}
	for _, f := range files {
		found[f.Length] = nil
	}
	h.eachLocalFile(func(f localFile) {
		if others, wanted := found[f.id.Length]; wanted && !seen[f.id] {
			found[f.id.Length], seen[f.id] = append(others, f), true
		}
	})
	return found
}

// share makes dst a link to a file of the host that has the contents of want.
func (h *Host) share(ctx context.Context, want File, candidates []localFile, dst string) bool {
	for _, f := range candidates {
		if layers, known := h.recall(f.id); f.executable != want.Executable || known && !slices.Equal(layers, want.Layers) || !h.link(f, dst) {
			continue
		}
		// It is read even if it is known, since an import is how a damaged file is replaced.
		if matches(ctx, dst, want) {
			h.remember(f.id, want.Layers)
			return true
		}
		os.Remove(dst)
	}
	return false
}

// link takes a workspace's file only if something else shares it too. One
// that it has alone may be written to, or be having its dead blocks punched out.
func (h *Host) link(f localFile, dst string) bool {
	h.linking.Lock()
	defer h.linking.Unlock()
	if os.Link(f.path, dst) != nil {
		return false
	}
	info, err := os.Stat(dst)
	if err == nil && identify(info) == f.id && (f.atRest || info.Sys().(*syscall.Stat_t).Nlink > 2) {
		return true
	}
	os.Remove(dst)
	return false
}

var errDiffers = errors.New("the file differs")

// matches stops at the first difference.
func matches(ctx context.Context, path string, want File) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	windows, err := windowsOf(f)
	if err != nil {
		return false
	}
	expected := map[int64]Layer{}
	for _, l := range want.Layers {
		expected[l.Window] = l
	}
	check := slices.Clone(want.Layers)
	for _, l := range windows {
		if _, has := expected[l.Window]; !has {
			check = append(check, *l)
		}
	}
	return each(ctx, check, func(_ context.Context, l Layer, buffer []byte) error {
		data, err := readLayer(f, l.Window, buffer)
		if err != nil || l.Bytes == 0 && len(data) > bitmapSize || l.Bytes > 0 && data.describe(l.Window) != l {
			return errDiffers
		}
		return nil
	}) == nil
}

// maxGuesses is how many files that have never been read are searched for each layer.
const maxGuesses = 2

// donors says which of the host's files may have each layer of a file.
type donors struct {
	known   map[Layer]string
	guesses []string
}

func (h *Host) donorsAmong(candidates []localFile) donors {
	d := donors{known: map[Layer]string{}}
	for _, f := range candidates {
		layers, known := h.recall(f.id)
		for _, l := range layers {
			d.known[l] = f.path
		}
		if !known && len(d.guesses) < maxGuesses {
			d.guesses = append(d.guesses, f.path)
		}
	}
	return d
}

// find gives nil if none has it.
func (d donors) find(l Layer, buffer []byte) layerData {
	for _, path := range append([]string{d.known[l]}, d.guesses...) {
		if f, err := os.Open(path); err == nil {
			data := l.readFrom(f, buffer)
			if f.Close(); data != nil {
				return data
			}
		}
	}
	return nil
}

// readFrom gives nil unless f has the layer.
func (l Layer) readFrom(f *os.File, buffer []byte) layerData {
	data, err := readLayer(f, l.Window, buffer)
	if err != nil || int64(len(data)-bitmapSize) != l.Bytes || data.describe(l.Window) != l {
		return nil
	}
	return data
}
