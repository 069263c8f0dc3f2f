// Package workload passes the list of what runs in a guest from its supervisor
// to those who watch, so that looking is not a use of the workspace.
package workload

import (
	"bytes"
	"encoding/json"
	"os"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

// Write does not flush, since the list means nothing once its guest is gone.
func Write(dir layout.Workspace, w api.Workload) error {
	data, err := json.Marshal(w)
	if err != nil {
		return err
	}
	if old, _ := os.ReadFile(dir.Workload()); bytes.Equal(old, data) {
		return nil
	}
	next := dir.Workload() + ".next"
	if err := os.WriteFile(next, data, 0o600); err != nil {
		return err
	}
	return os.Rename(next, dir.Workload())
}

// Read gives nil if none has been written.
func Read(dir layout.Workspace) (w *api.Workload) {
	if data, err := os.ReadFile(dir.Workload()); err != nil || json.Unmarshal(data, &w) != nil {
		return nil
	}
	return w
}
