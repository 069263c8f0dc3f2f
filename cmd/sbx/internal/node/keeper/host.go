package keeper

import (
	"context"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/pkg/api"
)

// A Host is the daemons of a node. The tenant "" is the operator, and errors are problems.
type Host interface {
	// Tenants names those that may have workspaces here.
	Tenants() ([]string, error)
	List(ctx context.Context, tenant string) ([]Copy, error)
	// Get fails with NotFound only if it is certain that there is no such workspace.
	Get(ctx context.Context, tenant, name string) (Copy, error)

	// Create and Remove have the powers of a token.
	Create(ctx context.Context, tenant string, req api.CreateRequest) error
	Remove(ctx context.Context, c Copy, force bool) error
	Start(ctx context.Context, c Copy) error
	Pause(ctx context.Context, c Copy) error
	// Halt ends its running by any means, so that no connection wakes it.
	Halt(ctx context.Context, c Copy) error
	Rename(ctx context.Context, c Copy, to string) error
	Snapshot(ctx context.Context, c Copy, name string) error

	// BackUp takes the memory too if the workspace is paused, or with whole. It may give the last address again, if nothing has changed.
	BackUp(ctx context.Context, c Copy, whole bool) (address string, memory bool, _ error)
	// Adopt makes a sleeping workspace from a backup, which has its ID.
	Adopt(ctx context.Context, tenant, name, address string) error
	// Drop deletes the copy, and nothing in the store.
	Drop(ctx context.Context, c Copy, keepVolumes bool) error
	// DeleteBackup succeeds if there is no such backup. It also deletes an offload that no copy here has.
	DeleteBackup(ctx context.Context, tenant, address string) error
	// DeleteBackups deletes all of a workspace's, also those that a kill or a lost node has left.
	DeleteBackups(ctx context.Context, tenant, id string) error
}

// A Copy is a workspace as this node has it.
type Copy struct {
	// ID is empty if its record cannot be read.
	Tenant, Name, ID string
	State            api.State
	ExpiresAt        time.Time
	Problem          string
	Throwaway        bool
	Summary          cluster.Summary
	// Stamp is empty unless it sleeps, and differs once it has run or been changed.
	Stamp string
	// Offload is the address of its files, if they are in the store and not here.
	Offload string
}

func (c Copy) key() key { return key{c.Tenant, c.ID} }

// lasting says that it needs an object, and is far enough to be given one.
func (c Copy) lasting() bool { return !c.Throwaway && c.ID != "" && c.State != api.Creating }
