package e2b

import (
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"sbx/internal/sys/durable"
)

const format = 1

// A table is a directory of records, read once. A row is never changed in place,
// and callers keep two writers of one row apart.
type table[Row any] struct {
	dir string

	mu   sync.Mutex
	rows map[string]Row
}

// openTable leaves out a record that cannot be read, so that it harms no other.
func openTable[Row any](dir string, log *slog.Logger) (*table[Row], error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	t := &table[Row]{dir: dir, rows: map[string]Row{}}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		id, isRecord := strings.CutSuffix(entry.Name(), ".json")
		if !isRecord {
			continue
		}
		var row Row
		if err := durable.ReadRecord(t.path(id), format, &row); err != nil {
			log.Error("the E2B API leaves a record out", "error", err)
			continue
		}
		t.rows[id] = row
	}
	return t, err
}

func (t *table[Row]) path(id string) string { return filepath.Join(t.dir, id+".json") }

func (t *table[Row]) get(id string) (Row, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	row, found := t.rows[id]
	return row, found
}

func (t *table[Row]) all() []Row {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.rows))
}

func (t *table[Row]) find(wanted func(Row) bool) (row Row, found bool) {
	rows := t.all()
	if at := slices.IndexFunc(rows, wanted); at >= 0 {
		return rows[at], true
	}
	return row, false
}

func (t *table[Row]) put(id string, row Row) error {
	if err := durable.WriteRecord(t.path(id), format, row); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows[id] = row
	return nil
}

func (t *table[Row]) remove(id string) error {
	if err := durable.Remove(t.path(id)); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.rows, id)
	return nil
}
