package meter

import (
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// A Holding is the stored files of a workspace, a snapshot or the like. With no files, it says that its holder has gone.
type Holding struct {
	// Holder is as in "workspaces/api".
	Holder string `json:"holder"`
	Subject
	// Files are bytes by a name that is the same for all who share a file.
	Files map[string]int64 `json:"files,omitempty"`
	// Rank decides who pays for a shared file: the lowest. It is a time of creation, or [Free].
	Rank int64 `json:"rank,omitempty"`
	// Since, if it is set, is when the files came to be so, for a report that is late.
	Since time.Time `json:"since,omitzero"`
}

// Free is the rank of a holder whose files cost nobody anything.
const Free = -1

// Same reports whether there is nothing new in h.
func (h Holding) Same(other Holding) bool {
	return h.Workspace == other.Workspace && h.Rank == other.Rank && maps.Equal(h.Labels, other.Labels) && maps.Equal(h.Files, other.Files)
}

// HolderOf names the holder that a directory is.
func HolderOf(dir string) string { return filepath.Base(filepath.Dir(dir)) + "/" + filepath.Base(dir) }

// MeasureWorkspace gives no files if there is no such workspace.
func MeasureWorkspace(dir layout.Workspace) Holding {
	h := measureMachine(string(dir), dir.Record(), dir.Machine())
	h.Workspace = filepath.Base(string(dir))
	return h
}

// MeasureSnapshot puts a snapshot down to the workspace that it was taken of, as that was then.
func MeasureSnapshot(dir layout.Snapshot) Holding {
	return measureMachine(string(dir), dir.Record(), dir.Machine())
}

func measureMachine(dir, record string, m layout.Machine) Holding {
	// Both kinds of record have these fields in every format. One that is damaged costs all the same.
	var r struct {
		Subject
		CreatedAt time.Time `json:"created_at"`
	}
	_ = durable.ReadRecord(record, math.MaxInt, &r)
	files, _ := Files(string(m))
	return Holding{Holder: HolderOf(dir), Subject: r.Subject, Files: files, Rank: max(r.CreatedAt.UnixMicro(), 0)}
}

// Files gives the room on disk of each file under dir, by a name that its links share, and when the last of them was written.
func Files(dir string) (files map[string]int64, written time.Time) {
	files = map[string]int64{}
	// Files come and go meanwhile, so what cannot be read is passed over.
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() {
			return nil
		}
		name, bytes, at, err := statFile(path)
		if err == nil && bytes > 0 {
			files[name] = bytes
		}
		if err == nil && at.After(written) {
			written = at
		}
		return nil
	})
	return files, written
}
