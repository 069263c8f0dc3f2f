package agentclient

import (
	"context"

	"sbx/internal/proto/agentproto"
)

// Warn shows a line on each of the guest's terminals, and says how many took it.
func (c *Client) Warn(ctx context.Context, line string) (terminals int, err error) {
	err = c.call(ctx, agentproto.CallWarn, line, &terminals)
	return terminals, err
}
