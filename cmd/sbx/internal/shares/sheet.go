package shares

import (
	"fmt"
	"maps"
	"slices"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// A sheet is one node's working copy of a Tenant's status, without the shares of lost nodes.
type sheet struct {
	cluster.TenantStatus
	stored cluster.TenantStatus
	node   string
	limit  api.Resources
}

func (s *share) sheetOf(t *cluster.Tenant) (*sheet, error) {
	q, err := t.Spec.Quota()
	if err != nil {
		return nil, fmt.Errorf("the quota of the tenant %s: %w", s.tenant, err)
	}
	sh := &sheet{TenantStatus: t.Status, stored: t.Status, node: s.node, limit: q.Max}
	sh.Shares = map[string]cluster.Share{}
	for node, share := range t.Status.Shares {
		if node == s.node || !s.isLost(node) {
			sh.Shares[node] = share
		}
	}
	return sh, nil
}

// isLost is so for a node whose workspaces are brought back elsewhere, where they need its share.
func (k *Keeper) isLost(node string) bool {
	select {
	case <-k.cluster.Leases.Synced():
		n, known := k.cluster.Node(node)
		return !known || n.Lost
	default:
		return false
	}
}

func resourcesOf(s cluster.Share) api.Resources {
	return api.Resources{Workspaces: s.Workspaces, CPUs: s.CPUs, MemoryBytes: s.MemoryBytes, DiskBytes: s.DiskBytes}
}

func (sh *sheet) mine() api.Resources { return resourcesOf(sh.Shares[sh.node]) }

func (sh *sheet) otherNodes() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(sh.Shares)), func(node string) bool { return node == sh.node })
}

func (sh *sheet) others() (sum api.Resources) {
	for node, share := range sh.Shares {
		if node != sh.node {
			sum = quota.Sum(sum, resourcesOf(share))
		}
	}
	return sum
}

// free is what nobody would have if this node had mine.
func (sh *sheet) free(mine api.Resources) api.Resources {
	taken := quota.Sum(sh.others(), mine)
	return quota.Each(func(k quota.Kind) int64 { return max(k.Of(sh.limit)-k.Of(taken), 0) })
}

// recalled reports whether another node waits for this one to give back.
func (sh *sheet) recalled() bool {
	mine, has := sh.Shares[sh.node]
	return has && mine.Answered < sh.Recall
}

// silent names the nodes that have not followed a recall.
func (sh *sheet) silent(recall int64) []string {
	return slices.DeleteFunc(sh.otherNodes(), func(node string) bool { return sh.Shares[node].Answered >= recall })
}

// set gives this node a share, and answers the recalls so far. What has no limit is not shared out.
func (sh *sheet) set(r api.Resources) {
	r = quota.Each(func(k quota.Kind) int64 { return k.Of(r) * min(k.Of(sh.limit), 1) })
	sh.Shares[sh.node] = cluster.Share{Workspaces: r.Workspaces, CPUs: r.CPUs, MemoryBytes: r.MemoryBytes, DiskBytes: r.DiskBytes, Answered: sh.Recall}
	if r == (api.Resources{}) {
		delete(sh.Shares, sh.node)
	}
}

func (sh *sheet) differs() bool {
	return sh.Recall != sh.stored.Recall || !maps.Equal(sh.Shares, sh.stored.Shares)
}
