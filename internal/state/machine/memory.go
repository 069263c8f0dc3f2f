package machine

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver"
)

// Memory describes saved memory.
type Memory struct {
	Runtime driver.Runtime `json:"runtime"`
	// AgentSeed is the private key that the saved agent trusts. Clones share
	// it, which is harmless: it never enters a guest, and guests cannot reach each other.
	AgentSeed []byte    `json:"agent_seed"`
	SavedAt   time.Time `json:"saved_at"`
	// HasSums says that the driver recorded the checksums of the files.
	HasSums bool `json:"has_sums,omitempty"`
}

func ReadMemory(dir string) (Memory, error) {
	var m Memory
	err := durable.ReadRecord(layout.MemoryRecord(dir), format, &m)
	return m, err
}

func (m Memory) Write(dir string) error {
	_, err := os.Stat(filepath.Join(dir, filesum.File))
	m.HasSums = err == nil
	return durable.WriteRecord(layout.MemoryRecord(dir), format, m)
}

// A Depth says how much of saved memory to read.
type Depth int

const (
	// Sizes reads nothing. It is for memory that was read a moment ago, as it was captured.
	Sizes Depth = iota
	// Guest reads all but the subdirectories, in which a driver keeps the programs that it runs.
	Guest
	// Everything reads those too.
	Everything
)

// Check compares the saved memory in dir, which m describes, with its checksums. Memory of
// format 1 has none. The error for damage has [filesum.ErrDamaged], and names the file.
func (m Memory) Check(ctx context.Context, dir string, depth Depth) error {
	sums, err := filesum.Read(dir)
	if err == nil && sums == nil && m.HasSums {
		err = fmt.Errorf("%s %w: it is missing", filepath.Join(dir, filesum.File), filesum.ErrDamaged)
	}
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		if path := filepath.Join(dir, name); depth == Everything || depth == Guest && filepath.Dir(name) == "." {
			err = sums[name].Check(ctx, path)
		} else {
			err = sums[name].CheckSize(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
