package daemon

import (
	"context"
	"io"
	"slices"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/cmd/sbx/internal/doctor"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/state/layout"
	"sbx/pkg/api"
	"sbx/workspace"
)

// routes is the whole API. The server and the OpenAPI document are both made from it.
func (d *daemon) routes() []handler {
	return slices.Concat(d.lifecycleRoutes(), d.commandRoutes(), d.serviceRoutes(), d.fileRoutes(), d.storageRoutes(), d.containmentRoutes(), d.gatewayRoutes(), d.e2bRoutes(), d.hostRoutes())
}

const workspacePath = " /v1/workspaces/{name}"

func (d *daemon) lifecycleRoutes() []handler {
	m := d.workspaces
	return []handler{
		listing(d, m.List).as("GET /v1/workspaces", "listWorkspaces", "List the workspaces"),
		creating(d, d.create, d.findCreated).as("POST /v1/workspaces", "createWorkspace", "Make a running workspace", creates),
		named(d, func(_ context.Context, name string) (api.Workspace, error) { return m.Get(name) }).
			as("GET"+workspacePath, "getWorkspace", "Describe a workspace"),
		exchange(d, func(c *call, _ none) (none, error) {
			return none{}, m.Remove(c.ctx, c.name, api.RemoveRequest{Force: c.flag("force")})
		}).taking(flag("force", "Delete it for good, even with uncommitted or unpushed work.")).as("DELETE"+workspacePath, "removeWorkspace", "Delete a workspace"),
		listing(d, m.Removed).as("GET /v1/removed", "listRemoved", "List the removed workspaces that can be undeleted, oldest first"),
		operation(d, m.Undelete).as("POST /v1/removed/{name}/undelete", "undeleteWorkspace", "Bring a removed workspace back, by its ID or its name", creates),
		named(d, m.Start).as("POST"+workspacePath+"/start", "startWorkspace", "Resume or boot a workspace"),
		named(d, m.Pause).as("POST"+workspacePath+"/pause", "pauseWorkspace", "Save a workspace's memory and end its host processes"),
		named(d, m.Hold).as("POST"+workspacePath+"/hold", "holdWorkspace", "Pause a workspace so that no connection wakes it"),
		named(d, m.Stop).as("POST"+workspacePath+"/stop", "stopWorkspace", "Shut a workspace down, keeping its files"),
		exchange(d, func(c *call, _ none) (none, error) { return none{}, m.SyncAll(c.ctx) }).
			as("POST /v1/sync", "syncWorkspaces", "Have every running workspace put its writes on stable storage"),
		operation(d, m.SetTimers).as("POST"+workspacePath+"/timers", "setTimers", "Change the idle limit and the TTL"),
		operation(d, m.Resize).as("POST"+workspacePath+"/resize", "resizeWorkspace", "Change the size from the next boot on"),
		named(d, m.Settings).as("GET"+workspacePath+"/settings", "getSettings", "List the variables' names, the labels and the start commands"),
		operation(d, m.Set).as("POST"+workspacePath+"/settings", "setSettings", "Change the variables, the labels and the start commands"),
		operation(d, m.Rename).as("POST"+workspacePath+"/rename", "renameWorkspace", "Give a workspace another name, keeping its processes"),
		creating(d, m.Fork, d.findForks).as("POST"+workspacePath+"/forks", "forkWorkspace", "Copy a workspace with its processes", creates),
		creating(d, m.Snapshot, d.findSnapshot).as("POST"+workspacePath+"/snapshots", "createSnapshot", "Keep a workspace as it is now", creates),
		creating(d, m.Restore, d.findRestore).as("POST"+workspacePath+"/restore", "restoreSnapshot", "Go back to a snapshot, keeping the present state as another", creates),
		named(d, m.GitStatus).as("GET"+workspacePath+"/git", "getGitStatus", "Describe the checkouts"),
		d.untilQuit(sending(d, binaryType, nil, d.logs)).taking(flag("follow", "Go on with what is added.")).as("GET"+workspacePath+"/logs", "getLogs", "Read the console's log"),
		d.untilQuit(sending(d, sessionproto.StreamType, typeOf[api.Event](), d.events)).taking(flag("measure", "Have running workspaces report their activity.")).
			as("GET /v1/events", "watchEvents", "Stream the present state and then each change"),
		handler{serve: d.lease}.as("POST /v1/leases/{name}", "holdLease", "Hold a lease until the connection ends, which removes the workspaces created under it", watches),
		named(d, m.Keep).as("POST"+workspacePath+"/keep", "keepWorkspace", "Take a workspace out of its lease"),
	}
}

func (d *daemon) storageRoutes() []handler {
	m := d.workspaces
	return []handler{
		listing(d, func() ([]api.Snapshot, error) { return m.Snapshots().List() }).as("GET /v1/snapshots", "listSnapshots", "List the snapshots, oldest first"),
		removing(d, func(name string) error { return m.Snapshots().Remove(name) }).as("DELETE /v1/snapshots/{name}", "removeSnapshot", "Delete a snapshot"),
		sending(d, "application/zstd", nil, func(c *call, w io.Writer) error { return m.Snapshots().Export(c.ctx, c.name, w) }).
			as("GET /v1/snapshots/{name}/archive", "exportSnapshot", "Read a snapshot as an archive"),
		receiving(d, func(c *call) (api.Snapshot, error) { return m.Import(c.ctx, c.text("name"), c.Body) }).
			taking(openapi.Parameter{Name: "name", Type: "string", About: "Use this in place of the archive's own."}).
			as("POST /v1/snapshots", "importSnapshot", "Make a snapshot from an archive"),

		listing(d, m.Volumes).as("GET /v1/volumes", "listVolumes", "List the volumes"),
		creating(d, d.createVolume, d.findVolume).as("POST /v1/volumes", "createVolume", "Make an empty volume", creates),
		removing(d, m.RemoveVolume).as("DELETE /v1/volumes/{name}", "removeVolume", "Delete a volume"),

		listing(d, func() ([]api.Template, error) { return m.Templates(), nil }).as("GET /v1/templates", "listTemplates", "List the templates and cached images"),
		creating(d, d.build, buildAgain).as("POST /v1/templates", "buildTemplate", "Make a template from a Dockerfile", creates),
		removing(d, m.RemoveTemplate).as("DELETE /v1/templates/{name}", "removeTemplate", "Delete a template or a cached image"),

		handler{Operation: openapi.Operation{Upload: binaryType, Result: typeOf[api.Upload]()}, serve: d.upload}.
			taking(openapi.Parameter{Name: "base", Type: "string", About: "What to call the top of the archive."}).
			as("POST /v1/uploads/{name}", "holdUpload", "Put the files of a tar archive on the host until the connection ends", ownerOnly),
		get(d, m.Usage).as("GET /v1/usage", "getUsage", "Say what takes up the host's disk"),
		named(d, func(ctx context.Context, _ string) (api.Pruned, error) { return m.Prune(ctx) }).as("POST /v1/prune", "prune", "Delete what can be made again, and the disks of removed workspaces"),
	}
}

func (d *daemon) hostRoutes() []handler {
	return []handler{
		get(d, func() (none, error) { return none{}, nil }).as("GET /v1/health", "getHealth", "Succeed if the daemon serves", watches, public),
		sending(d, "text/plain; version=0.0.4", nil, d.writeMetrics).as("GET /v1/metrics", "getMetrics", "Read the metrics, for Prometheus", watches),
		sending(d, "application/vnd.oai.openapi+json", nil, func(_ *call, w io.Writer) error { return WriteOpenAPI(w) }).as("GET /v1/openapi.json", "getOpenAPI", "Read this document", watches),
		exchange(d, func(c *call, _ none) (api.Diagnosis, error) {
			return doctor.Examine(c.ctx, d.home, layout.Cache(d.info.Cache), c.flag("state"))
		}).taking(flag("state", "Verify what is stored instead.")).as("GET /v1/doctor", "getDiagnosis", "Say what the host can run"),
		get(d, d.describe).as("GET /v1/daemon", "getDaemon", "Describe the daemon", watches),
		get(d, func() (api.Daemon, error) {
			d.quit()
			return d.info, nil
		}).as("POST /v1/daemon/stop", "stopDaemon", "Stop the daemon, leaving the workspaces running", watches, ownerOnly),

		listing(d, d.tokens.List).as("GET /v1/tokens", "listTokens", "List the tokens", ownerOnly),
		exchange(d, func(_ *call, req api.TokenRequest) (api.Token, error) { return d.tokens.Create(req) }).as("POST /v1/tokens", "createToken", "Make a token", ownerOnly),
		removing(d, d.tokens.Remove).as("DELETE /v1/tokens/{name}", "removeToken", "Revoke a token", ownerOnly),
	}
}

func (d *daemon) describe() (api.Daemon, error) {
	info := d.info
	info.E2B = d.e2b.url()
	return info, nil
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
