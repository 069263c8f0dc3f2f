package daemon

import (
	"context"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
)

func (d *daemon) containmentRoutes() []handler {
	store := secrets.Store(d.home)
	return []handler{
		named(d, func(_ context.Context, name string) (api.EgressReport, error) { return d.workspaces.Egress(name) }).
			as("GET"+workspacePath+"/egress", "getEgress", "Give the network policy, its denials and a proposed allowlist", onWorkspace, reads),
		operation(d, d.changeEgress).as("PATCH"+workspacePath+"/egress", "changeEgress", "Change the network policy and the secrets", onWorkspace),
		d.untilQuit(sending(d, "application/jsonl", typeOf[api.AuditEvent](), d.audit)).
			taking(openapi.Parameter{Name: "since", Type: "string", About: "An RFC 3339 time."}, flag("follow", "Go on with what is added.")).
			as("GET"+workspacePath+"/audit", "getAudit", "Read the audit log, also of a workspace that has been removed", onWorkspace, reads),

		listing(d, store.List).as("GET /v1/secrets", "listSecrets", "List the stored secrets, without their values", forTenants, reads),
		exchange(d, func(c *call, req api.SecretValue) (api.StoredSecret, error) { return store.Set(c.name, req.Value) }).
			as("PUT /v1/secrets/{name}", "setSecret", "Store a secret", forTenants),
		removing(d, store.Remove).as("DELETE /v1/secrets/{name}", "removeSecret", "Delete a stored secret", forTenants),
	}
}
