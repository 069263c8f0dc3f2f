package daemon

import (
	"context"
	"io"

	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

func (d *daemon) serviceRoutes() []handler {
	const services = workspacePath + "/services"
	control := func(do func(context.Context, string, api.ServicesRequest) error) handler {
		return exchange(d, func(c *call, req api.ServicesRequest) ([]api.Service, error) {
			if err := do(c.ctx, c.name, req); err != nil {
				return nil, err
			}
			return d.listServices(c, none{})
		})
	}
	m := d.workspaces
	return []handler{
		exchange(d, d.listServices).as("GET"+services, "listServices", "List the Compose services"),
		control(m.StartServices).as("POST"+services+"/start", "startServices", "Start services and what they depend on, and wait until they are ready"),
		control(m.StopServices).as("POST"+services+"/stop", "stopServices", "Stop services until they are started or the workspace boots"),
		control(m.RestartServices).as("POST"+services+"/restart", "restartServices", "Stop services, and start them"),
		d.untilQuit(sending(d, binaryType, nil, d.serviceLogs)).taking(flag("follow", "Go on with what is added.")).
			as("GET"+services+"/{service}/logs", "getServiceLogs", "Read a service's output"),
	}
}

// listServices wakes no workspace that has none.
func (d *daemon) listServices(c *call, _ none) ([]api.Service, error) {
	if w, err := d.workspaces.Get(c.name); err != nil || len(w.Services) == 0 {
		return []api.Service{}, err
	}
	return askAgent[[]api.Service](d, c, api.ExecRequest{Argv: agentproto.ServiceCall{Op: agentproto.ServicesList}.Argv()})
}

func (d *daemon) serviceLogs(c *call, w io.Writer) error {
	service := c.PathValue("service")
	call := agentproto.ServiceCall{Op: agentproto.ServicesLogs, Names: []string{service}, Follow: c.flag("follow")}
	if _, err := d.run(c, api.ExecRequest{Argv: call.Argv(), Service: service}, nil, w, io.Discard); c.ctx.Err() == nil {
		return err
	}
	return nil
}
