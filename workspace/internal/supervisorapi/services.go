package supervisorapi

import (
	"context"

	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
)

// ControlServices starts, stops or restarts Compose services, and waits until they are ready or gone.
func (c Client) ControlServices(ctx context.Context, dir layout.Workspace, call agentproto.ServiceCall) error {
	return c.Do(ctx, dir, Request{Op: OpServices, Services: &call})
}
