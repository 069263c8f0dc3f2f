package memlayer

import (
	"os"
	"path/filepath"
)

// A Reader reads saved memory. Its methods may be called at the same time.
type Reader struct {
	Index  Index
	Layers map[uint32]*os.File
}

// openReader takes the function that gives the directory of each layer.
func openReader(x Index, dir func(layer uint32) string) (Reader, error) {
	r := Reader{x, map[uint32]*os.File{}}
	for number := range x.live() {
		f, err := os.Open(filepath.Join(dir(number), layerFile(number)))
		if err != nil {
			r.Close()
			return Reader{}, err
		}
		r.Layers[number] = f
	}
	return r, nil
}

func (r Reader) Close() {
	for _, f := range r.Layers {
		f.Close()
	}
}

// Read fills data, which is whole pages, from the given page on.
func (r Reader) Read(page uint64, data []byte) error {
	return r.Index.each(page, uint64(len(data)/PageSize), func(e Extent) error {
		_, err := r.Layers[e.Layer].ReadAt(data[(e.Page-page)*PageSize:][:int(e.Pages)*PageSize], int64(e.Block)*PageSize)
		return err
	})
}

// Each reads all the pages, in order, a run at a time.
func (r Reader) Each(visit func(page uint64, data []byte) error) error {
	buffer := make([]byte, groupPages*PageSize)
	for _, e := range r.Index {
		for page := e.Page; page < e.end(); page += groupPages {
			data := buffer[:min(groupPages, e.end()-page)*PageSize]
			if err := r.Read(page, data); err != nil {
				return err
			}
			if err := visit(page, data); err != nil {
				return err
			}
		}
	}
	return nil
}
