package daemon

import (
	"context"
	"io"
	"slices"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/doctor"
	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/workspace"
)

// routes is the whole API. The server and the OpenAPI document are both made from it.
func (d *daemon) routes() []handler {
	return slices.Concat(d.lifecycleRoutes(), all(onWorkspace, slices.Concat(d.commandRoutes(), d.serviceRoutes(), d.fileRoutes())),
		d.tenantRoutes(), d.quotaRoutes(), d.storageRoutes(), d.storeRoutes(), d.containmentRoutes(), d.gatewayRoutes(), d.e2bRoutes(), d.libraryRoutes(), d.nodeRoutes(), d.hostRoutes())
}

const workspacePath = " /v1/workspaces/{name}"

func (d *daemon) lifecycleRoutes() []handler {
	m := d.workspaces
	return []handler{
		listingCovered(d, m.List, coversWorkspace).as("GET /v1/workspaces", "listWorkspaces", "List the workspaces", filters, reads),
		creating(d, d.create, d.findCreated).as("POST /v1/workspaces", "createWorkspace", "Make a running workspace", creates, filters),
		named(d, func(_ context.Context, name string) (api.Workspace, error) { return m.Get(name) }).
			as("GET"+workspacePath, "getWorkspace", "Describe a workspace", onWorkspace, reads),
		exchange(d, func(c *call, _ none) (none, error) {
			return none{}, m.Remove(c.ctx, c.name, api.RemoveRequest{Force: c.flag("force")})
		}).taking(flag("force", "Delete it for good, even with uncommitted or unpushed work.")).as("DELETE"+workspacePath, "removeWorkspace", "Delete a workspace", onWorkspace),
		listingCovered(d, m.Removed, coversRemoved).as("GET /v1/removed", "listRemoved", "List the removed workspaces that can be undeleted, oldest first", filters, reads),
		operation(d, d.undelete).as("POST /v1/removed/{name}/undelete", "undeleteWorkspace", "Bring a removed workspace back, by its ID or its name", creates, filters),
		named(d, m.Start).as("POST"+workspacePath+"/start", "startWorkspace", "Resume or boot a workspace", onWorkspace),
		named(d, m.Pause).as("POST"+workspacePath+"/pause", "pauseWorkspace", "Save a workspace's memory and end its host processes", onWorkspace),
		named(d, m.Hold).as("POST"+workspacePath+"/hold", "holdWorkspace", "Pause a workspace so that no connection wakes it", onWorkspace),
		named(d, m.Stop).as("POST"+workspacePath+"/stop", "stopWorkspace", "Shut a workspace down, keeping its files", onWorkspace),
		exchange(d, func(c *call, _ none) (none, error) { return none{}, m.SyncAll(c.ctx) }).
			as("POST /v1/sync", "syncWorkspaces", "Have every running workspace put its writes on stable storage", forTenants),
		operation(d, m.SetTimers).as("POST"+workspacePath+"/timers", "setTimers", "Change the idle limit and the TTL", onWorkspace),
		operation(d, m.Resize).as("POST"+workspacePath+"/resize", "resizeWorkspace", "Change the size from the next boot on", onWorkspace),
		named(d, m.Settings).as("GET"+workspacePath+"/settings", "getSettings", "List the variables' names, the labels and the start commands", onWorkspace, reads),
		operation(d, d.set).as("POST"+workspacePath+"/settings", "setSettings", "Change the variables, the labels and the start commands", onWorkspace),
		operation(d, d.rename).as("POST"+workspacePath+"/rename", "renameWorkspace", "Give a workspace another name, keeping its processes", onWorkspace),
		creating(d, d.fork, d.findForks).as("POST"+workspacePath+"/forks", "forkWorkspace", "Copy a workspace with its processes", creates, onWorkspace),
		creating(d, d.snapshot, d.findSnapshot).as("POST"+workspacePath+"/snapshots", "createSnapshot", "Keep a workspace as it is now", creates, onWorkspace),
		creating(d, d.restore, d.findRestore).as("POST"+workspacePath+"/restore", "restoreSnapshot", "Go back to a snapshot, keeping the present state as another", creates, onWorkspace),
		named(d, m.GitStatus).as("GET"+workspacePath+"/git", "getGitStatus", "Describe the checkouts", onWorkspace, reads),
		d.untilQuit(sending(d, binaryType, nil, d.logs)).taking(flag("follow", "Go on with what is added.")).as("GET"+workspacePath+"/logs", "getLogs", "Read the console's log", onWorkspace, reads),
		d.untilQuit(sending(d, sessionproto.StreamType, typeOf[api.Event](), d.events)).taking(flag("measure", "Have running workspaces report their activity.")).
			as("GET /v1/events", "watchEvents", "Stream the present state and then each change", filters, reads),
		handler{serve: d.lease}.as("POST /v1/leases/{name}", "holdLease", "Hold a lease until the connection ends, which removes the workspaces created under it", watches, filters),
		named(d, m.Keep).as("POST"+workspacePath+"/keep", "keepWorkspace", "Take a workspace out of its lease", onWorkspace),
	}
}

func (d *daemon) storageRoutes() []handler {
	m := d.workspaces
	return []handler{
		listingCovered(d, func() ([]api.Snapshot, error) { return m.Snapshots().List() }, coversSnapshot).
			as("GET /v1/snapshots", "listSnapshots", "List the snapshots, oldest first", filters, reads),
		named(d, d.removeSnapshot).as("DELETE /v1/snapshots/{name}", "removeSnapshot", "Delete a snapshot", filters),
		sending(d, "application/zstd", nil, d.exportSnapshot).
			as("GET /v1/snapshots/{name}/archive", "exportSnapshot", "Read a snapshot as an archive", filters),
		receiving(d, func(c *call) (api.Snapshot, error) { return m.Import(c.ctx, c.text("name"), c.Body) }).
			taking(openapi.Parameter{Name: "name", Type: "string", About: "Use this in place of the archive's own."}).
			as("POST /v1/snapshots", "importSnapshot", "Make a snapshot from an archive", forTenants),

		listing(d, m.Volumes).as("GET /v1/volumes", "listVolumes", "List the volumes", forTenants, reads),
		creating(d, d.createVolume, d.findVolume).as("POST /v1/volumes", "createVolume", "Make an empty volume", creates, forTenants),
		removing(d, m.RemoveVolume).as("DELETE /v1/volumes/{name}", "removeVolume", "Delete a volume", forTenants),

		listing(d, func() ([]api.Template, error) { return m.Templates(), nil }).as("GET /v1/templates", "listTemplates", "List the templates and cached images", forTenants, reads),
		creating(d, d.build, buildAgain).as("POST /v1/templates", "buildTemplate", "Make a template from a Dockerfile", creates, forTenants),
		removing(d, m.RemoveTemplate).as("DELETE /v1/templates/{name}", "removeTemplate", "Delete a template or a cached image", forTenants),

		handler{Operation: openapi.Operation{Upload: binaryType, Result: typeOf[api.Upload]()}, serve: d.upload}.
			taking(openapi.Parameter{Name: "base", Type: "string", About: "What to call the top of the archive."}).
			as("POST /v1/uploads/{name}", "holdUpload", "Put the files of a tar archive on the host until the connection ends", passedOn, filters),
		named(d, d.diskUsage).as("GET /v1/usage", "getUsage", "Say what takes up the host's disk", forTenants, reads),
		named(d, func(ctx context.Context, _ string) (api.Pruned, error) { return m.Prune(ctx) }).as("POST /v1/prune", "prune", "Delete what can be made again, and the disks of removed workspaces", forTenants),
	}
}

func (d *daemon) hostRoutes() []handler {
	return []handler{
		get(d, func() (none, error) { return none{}, nil }).as("GET /v1/health", "getHealth", "Succeed if the daemon serves", watches, public, filters, reads),
		sending(d, "text/plain; version=0.0.4", nil, d.writeMetrics).as("GET /v1/metrics", "getMetrics", "Read the metrics, for Prometheus", watches, forTenants, reads),
		sending(d, "application/vnd.oai.openapi+json", nil, func(_ *call, w io.Writer) error { return WriteOpenAPI(w) }).as("GET /v1/openapi.json", "getOpenAPI", "Read this document", watches, filters, reads),
		exchange(d, func(c *call, _ none) (api.Diagnosis, error) {
			return doctor.Examine(c.ctx, d.home, layout.Cache(d.info.Cache), c.flag("state"))
		}).taking(flag("state", "Verify what is stored instead.")).as("GET /v1/doctor", "getDiagnosis", "Say what the host can run", reads),
		named(d, d.describe).as("GET /v1/daemon", "getDaemon", "Describe the daemon", watches, filters, reads, operators, anyDaemon),
		get(d, func() (api.Daemon, error) {
			d.quit()
			return d.info, nil
		}).as("POST /v1/daemon/stop", "stopDaemon", "Stop the daemon, leaving the workspaces running", watches, ownerOnly, operators, anyDaemon),
	}
}

func (d *daemon) describe(ctx context.Context, _ string) (api.Daemon, error) {
	if who := principal.Of(ctx); who.Token != "" && (who.Tenant != "" || who.Held()) {
		return api.Daemon{Version: d.info.Version}, nil
	}
	info := d.info
	info.E2B = d.e2b.url()
	return info, nil
}

// diskUsage does not tell a tenant how full the others have made the host.
func (d *daemon) diskUsage(ctx context.Context, _ string) (api.Usage, error) {
	usage, err := d.workspaces.Usage()
	if d.tenant != "" && principal.Of(ctx).Token != "" {
		usage.FreeBytes = 0
	}
	return usage, err
}

// Operations lists the routes. It needs no daemon.
func Operations() (operations []openapi.Operation) {
	for _, h := range (&daemon{workspaces: new(workspace.Manager)}).routes() {
		operations = append(operations, h.Operation)
	}
	return operations
}

// WriteOpenAPI describes the API.
func WriteOpenAPI(w io.Writer) error {
	text, err := openapi.Document("Persistent, isolated workspaces. docs/reference/api.md has the conventions and the limits.", typeOf[Failure](), Operations())
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}
