package audit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// A Tenant is one of the workspaces that have had a log's name, and since when.
type Tenant struct {
	ID    string
	Since time.Time
}

// History gives a tenant's own events, oldest first: those that it brought along, and those under this name.
func (l Log) History(t Tenant) ([]api.AuditEvent, error) {
	events, err := readFiles(l.files()...)
	events = slices.DeleteFunc(events, func(e api.AuditEvent) bool { return e.Time.Before(t.Since) })
	carried, carriedErr := readFiles(layout.Audit(l).Carried(t.ID))
	return inOrder(append(carried, events...)), errors.Join(err, carriedErr)
}

// Carry records the renaming of a tenant, and copies its history up to that into the log of its new name.
// It can be repeated. The old log keeps all that it had, so no rename covers anything up.
func (l Log) Carry(t Tenant, renamed api.AuditEvent, to Log) error {
	l.add(renamed)
	events, err := l.History(t)
	if err != nil {
		return err
	}
	events = slices.DeleteFunc(events, func(e api.AuditEvent) bool { return e.Time.After(renamed.Time) })
	// As in a rotation, the oldest go, and a flood of one kind pushes out no other.
	var lines [][]byte
	used := map[string]int{}
	for _, e := range slices.Backward(events) {
		// The new name may have been another's at the time.
		if e.Time.Before(renamed.Time) {
			e.FormerName = cmp.Or(e.FormerName, filepath.Base(string(l)))
		}
		data, err := json.Marshal(line{format, e})
		if err != nil {
			return err
		}
		file := l.fileFor(e.Kind)
		if used[file] += len(data); used[file] <= 2*maxFile {
			lines = append(lines, append(data, '\n'))
		}
	}
	slices.Reverse(lines)
	if err := os.MkdirAll(string(to), 0o700); err != nil {
		return err
	}
	if err := durable.WriteFile(layout.Audit(to).Carried(t.ID), bytes.Join(lines, nil), 0o600); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(string(to)))
}

// carriedFiles are those of every tenant.
func (l Log) carriedFiles() (paths []string, _ error) {
	entries, err := os.ReadDir(string(l))
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), layout.CarriedPrefix) {
			paths = append(paths, filepath.Join(string(l), e.Name()))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return paths, err
}

func readFiles(paths ...string) (events []api.AuditEvent, _ error) {
	for _, path := range paths {
		t := tail{path: path}
		read, err := t.read()
		if t.close(); err != nil {
			return nil, err
		}
		events = append(events, read...)
	}
	return events, nil
}

// inOrder also drops the copies that a workspace brings back to a name that it has had.
func inOrder(events []api.AuditEvent) []api.AuditEvent {
	slices.SortStableFunc(events, func(a, b api.AuditEvent) int { return a.Time.Compare(b.Time) })
	return slices.CompactFunc(events, func(a, b api.AuditEvent) bool {
		a.FormerName = b.FormerName
		return a.Time.Equal(b.Time) && reflect.DeepEqual(a, b)
	})
}
