package router

import (
	"reflect"
	"strings"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// A rule says what a router does with a route.
type rule func(*call)

// rules are by the operation's ID. A route under a workspace's path needs none, unless it concerns more than that workspace's node.
func (r *Router) rules() map[string]rule {
	var (
		noForwards = refuse("a cluster has no host whose ports could be forwarded", "run `sbx forward` without --background")
		forNodes   = refuse("that call is for a cluster's nodes alone", "`sbx node drain` moves workspaces")
	)
	return map[string]rule{
		// Placed.
		"createWorkspace": exchange(r, r.create),
		"createVolume":    exchange(r, r.createVolume),
		"buildTemplate":   exchange(r, r.buildTemplate),
		"importSnapshot":  r.importArchive,
		"importFromStore": exchange(r, r.importFromStore),
		"holdLease":       r.holdLease,
		"holdUpload":      r.holdUpload,

		// To a workspace's node, with more to do.
		"getWorkspace":    plain(r, r.getWorkspace),
		"removeWorkspace": plain(r, r.removeWorkspace),
		"renameWorkspace": exchange(r, r.rename),
		"forkWorkspace":   exchange(r, r.fork),
		"createSnapshot":  exchange(r, r.createSnapshot),
		"restoreSnapshot": exchange(r, r.restore),
		"getAudit":        r.audit,

		// To the nodes that have the thing.
		"undeleteWorkspace": exchange(r, r.undelete),
		"exportSnapshot":    r.toSnapshot,
		"exportToStore":     r.toSnapshot,
		"removeSnapshot":    plain(r, r.snapshots().remove),
		"removeVolume":      plain(r, r.volumes().remove),
		"removeTemplate":    plain(r, r.removeTemplate),

		// To any node.
		"getSSHIdentity": r.toAnyNode,
		"listStored":     r.toAnyNode,
		"removeStored":   r.toAnyNode,
		"pruneStore":     r.toAnyNode,

		// To all nodes, and merged.
		"listWorkspaces": listing(r, r.listWorkspaces),
		"listSnapshots":  listing(r, r.snapshots().list),
		"listVolumes":    listing(r, r.volumes().list),
		"listTemplates":  listing(r, r.listTemplates),
		"listRemoved":    listing(r, r.listRemoved),
		"watchEvents":    r.watchEvents,
		"syncWorkspaces": plain(r, r.syncWorkspaces),
		"getUsage":       plain(r, r.usage),
		"prune":          plain(r, r.prune),
		"getDiagnosis":   plain(r, r.diagnose),
		"getQuota":       plain(r, r.getQuota),
		"getAccount":     plain(r, r.getAccount),
		"getMetrics":     r.getMetrics,

		// Answered here.
		"getHealth":     r.health,
		"getOpenAPI":    r.openAPI,
		"getDaemon":     plain(r, r.describeSelf),
		"listTokens":    listing(r, r.listTokens),
		"createToken":   exchange(r, r.createToken),
		"removeToken":   plain(r, r.removeToken),
		"listTenants":   listing(r, r.listTenants),
		"createTenant":  exchange(r, r.createTenant),
		"getTenant":     plain(r, r.getTenant),
		"setTenant":     exchange(r, r.setTenant),
		"removeTenant":  plain(r, r.removeTenant),
		"listSecrets":   listing(r, r.listSecrets),
		"setSecret":     exchange(r, r.setSecret),
		"removeSecret":  plain(r, r.removeSecret),
		"listKeys":      listing(r, r.listKeys),
		"addKeys":       exchange(r, r.addKeys),
		"removeKeys":    plain(r, r.removeKeys),
		"getGateway":    plain(r, r.describeGateway),
		"createPreview": exchange(r, r.createPreview),
		"startE2B":      exchange(r, r.startE2B),
		"listE2BKeys":   listing(r, r.listE2BKeys),
		"removeE2BKey":  plain(r, r.removeE2BKey),
		"listNodes":     listing(r, r.listNodes),
		"drainNode":     plain(r, r.drainNode),
		"undrainNode":   plain(r, r.undrainNode),
		"listForwards":  listing(r, nothing[api.Forward]),

		// Refused.
		"stopDaemon":        refuse("a cluster has no one daemon to stop", "`sbx node drain` empties a node"),
		"addForwards":       noForwards,
		"endForwards":       noForwards,
		"backupWorkspace":   forNodes,
		"adoptWorkspace":    forNodes,
		"dropWorkspace":     forNodes,
		"listLibrary":       forNodes,
		"sendToLibrary":     forNodes,
		"fetchFromLibrary":  forNodes,
		"removeFromLibrary": forNodes,
		"applyQuota":        forNodes,
		"settleQuota":       forNodes,
		"connectE2B":        forNodes,
		"stopE2B":           refuse("routers always serve the E2B API", "revoke its keys with `sbx e2b key rm`"),
	}
}

// findRule gives nil for a route that has none.
func (r *Router) findRule(rules map[string]rule, op openapi.Operation) rule {
	_, path, _ := strings.Cut(op.Pattern, " ")
	switch {
	case rules[op.ID] != nil || !strings.HasPrefix(path, "/v1/workspaces/{name}/"):
		return rules[op.ID]
	case op.Result == reflect.TypeFor[api.Workspace]():
		return r.describing
	}
	return r.toWorkspace
}

func (r *Router) ruleFor(rules map[string]rule, op openapi.Operation) rule {
	if found := r.findRule(rules, op); found != nil {
		return found
	}
	return refuse("a cluster does not serve this route", "use a single host")
}

func refuse(why, next string) rule {
	return func(c *call) { daemon.Refuse(c.w, problem.New(problem.Conflict, "%s", why).Next("%s", next)) }
}
