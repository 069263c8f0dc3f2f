package api

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
)

// Pause stops the guest's processors and devices. It can be repeated.
func (c Client) Pause(ctx context.Context) error {
	return c.send(ctx, http.MethodPatch, "/vm", models.VM{State: new(models.VMStatePaused)})
}

// Resume undoes Pause or follows Load. It can be repeated.
func (c Client) Resume(ctx context.Context) error {
	return c.send(ctx, http.MethodPatch, "/vm", models.VM{State: new(models.VMStateResumed)})
}

// Save writes and syncs the state of a paused guest. Into the memory file it
// writes all pages, or else those that changed since the last Save or Load.
func (c Client) Save(ctx context.Context, state, memory string, all bool) error {
	kind := models.SnapshotCreateParamsSnapshotTypeDiff
	if all {
		kind = models.SnapshotCreateParamsSnapshotTypeFull
	}
	return c.send(ctx, http.MethodPut, "/snapshot/create", models.SnapshotCreateParams{SnapshotPath: &state, MemFilePath: &memory, SnapshotType: kind})
}

// KeptChanges reports whether, after this failure of Save, Firecracker still
// knows which pages changed. It forgets them before it syncs the memory file,
// so only failures that are known to come earlier count.
func KeptChanges(err error) bool {
	var fault *Fault
	return errors.As(err, &fault) &&
		(strings.Contains(fault.Message, "Cannot write memory file") || strings.Contains(fault.Message, "snapshot backing file"))
}

// load replaces the SDK's two deprecated fields by their successors.
type load struct {
	models.SnapshotLoadParams
	MemFilePath     string  `json:"mem_file_path,omitempty"` // hides the SDK's, which is always sent
	MemBackend      backend `json:"mem_backend"`
	TrackDirtyPages bool    `json:"track_dirty_pages"`
}

type backend struct {
	Type string `json:"backend_type"`
	Path string `json:"backend_path"`
}

// Load restores a guest in a fresh process and leaves it paused. The memory
// file is mapped privately. A failure ends the process.
func (c Client) Load(ctx context.Context, state, memory string) error {
	return c.send(ctx, http.MethodPut, "/snapshot/load", load{
		SnapshotLoadParams: models.SnapshotLoadParams{SnapshotPath: &state},
		MemBackend:         backend{"File", memory},
		TrackDirtyPages:    true,
	})
}
