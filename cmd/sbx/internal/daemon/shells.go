package daemon

import (
	"cmp"

	"sbx/internal/base/names"
	"sbx/internal/base/progress"
	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
	"sbx/workspace"
)

func (d *daemon) openShell(c *call, req api.ExecRequest) (api.Process, error) {
	req, err := d.shellCall(c, agentproto.SessionOpen, req)
	if err != nil {
		return api.Process{}, err
	}
	return askAgent[api.Process](d, c, req)
}

func (d *daemon) joinShell(c *call, req api.ExecRequest) (*workspace.Session, error) {
	req, err := d.shellCall(c, agentproto.SessionJoin, req)
	if err != nil {
		return nil, err
	}
	return d.workspaces.Exec(c.ctx, c.name, req)
}

// shellCall gives the command that does op to the named session. It looks for the session
// first, since once a connection is handed over nothing can be said about an older agent.
func (d *daemon) shellCall(c *call, op string, req api.ExecRequest) (api.ExecRequest, error) {
	session := c.PathValue("session")
	if err := cmp.Or(names.CheckSession(session), workspace.CheckExec(req)); err != nil {
		return req, err
	}
	running, err := askAgent[*api.Process](d, c, api.ExecRequest{Argv: agentproto.ProcessCall{Op: agentproto.SessionFind, Session: session}.Argv()})
	if running != nil && (len(req.Argv) > 0 || req.Workdir != "") {
		progress.Notice(c.ctx, "the session %s runs already, so it keeps its own command and directory", session)
	}
	// The time-out is the session's, and not this client's.
	req.Argv, req.TimeoutMS = agentproto.ProcessCall{Op: op, Session: session, TimeoutMS: req.TimeoutMS}.Argv(req.Argv...), 0
	return req, err
}
