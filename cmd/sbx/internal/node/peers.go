package node

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/principal"
)

// These calls are a router's own, and no client's.

func (f *front) sync(w http.ResponseWriter, r *http.Request) {
	daemon.Answer(f.log, w, r, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, f.tenants.sync(ctx, principal.Of(ctx).Tenant)
	})
}

func (f *front) remains(w http.ResponseWriter, r *http.Request) {
	daemon.Answer(f.log, w, r, func(ctx context.Context) ([]cluster.Remainder, error) {
		all := []cluster.Remainder{}
		tenants, err := f.daemons.Tenants()
		for _, tenant := range tenants {
			copies, unlisted := f.daemons.List(ctx, tenant)
			err = errors.Join(err, unlisted)
			for _, c := range copies {
				all = append(all, f.keeper.Remainder(c))
			}
			home := f.store.Home(tenant)
			for _, kind := range [][2]string{{"snapshot", home.Snapshots()}, {"volume", home.Volumes()}} {
				entries, _ := os.ReadDir(kind[1]) // it is made with the first
				for _, e := range entries {
					if e.IsDir() && !strings.HasPrefix(e.Name(), ".") {
						all = append(all, cluster.Remainder{Tenant: tenant, Kind: kind[0], Name: e.Name()})
					}
				}
			}
		}
		return all, err
	})
}
