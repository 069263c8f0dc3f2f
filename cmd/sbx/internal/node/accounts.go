package node

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"sbx/cmd/sbx/internal/accounts"
	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/timeouts"
)

// storeLimit keeps a store that is away from holding up `sbx usage`, or a shutdown.
const storeLimit = 10 * time.Second

// accountables are the operator and all tenants, or the one that is named.
func (n *node) accountables(only string) (all []accounts.Tenant) {
	if only == "" {
		all = append(all, accounts.Tenant{})
	}
	for _, t := range n.cluster.Tenants.List() {
		if cmp.Or(only, t.Name) == t.Name {
			all = append(all, accounts.Tenant{Name: t.Name, UID: string(t.UID)})
		}
	}
	return all
}

// keepAccounts copies the accounts as often as workspaces are backed up, and once more when ctx has ended.
func (n *node) keepAccounts(ctx context.Context, identity string) {
	if n.accounts == nil {
		return
	}
	for failing := false; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-time.After(n.BackupEvery):
		}
		var err error
		for _, t := range n.accountables("") {
			limited, cancel := timeouts.Within(context.WithoutCancel(ctx), storeLimit)
			err = errors.Join(err, n.accounts.Keep(limited, t, identity, n.store.Home(t.Name)))
			away := limited.Err() != nil
			if cancel(); away {
				break
			}
		}
		if err != nil && !failing {
			n.log.Warn("could not copy the accounts to the store", "error", err)
		}
		failing = err != nil
	}
}

func (f *front) keptAccounts(w http.ResponseWriter, r *http.Request) {
	var req cluster.AccountsRequest
	if err := daemon.Decode(w, r, &req); err != nil {
		daemon.Refuse(w, err)
		return
	}
	daemon.Answer(f.log, w, r, func(ctx context.Context) (cluster.KeptAccounts, error) {
		if f.accounts == nil {
			return cluster.KeptAccounts{}, nil
		}
		ctx, cancel := timeouts.Within(ctx, storeLimit)
		defer cancel()
		return f.accounts.Sum(ctx, req.AccountRequest, f.accountables(cmp.Or(principal.Of(ctx).Tenant, req.Tenant)), req.Answered)
	})
}
