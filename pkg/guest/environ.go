package guest

import (
	"fmt"
	"strings"

	"sbx/internal/proto/agentproto"
)

// updateEnviron keeps [agentproto.EnvironFile] current, in a guest that has it.
func (d *defaults) updateEnviron() error {
	old, err := readFile(agentproto.EnvironFile)
	if err != nil {
		return nil //nolint:nilerr // nothing here reads it
	}
	c, err := d.newCommand("", "", nil)
	if err != nil {
		return nil //nolint:nilerr // the user is gone, which each command says
	}
	now := strings.Join(c.env, "\x00") + "\x00"
	if string(old) == now {
		return nil
	}
	// By a rename, since it may be read at any moment.
	if err := c.user.do(func() error { return replace(agentproto.EnvironFile, []byte(now), 0o600) }); err != nil {
		return fmt.Errorf("what the template started keeps its old variables: %w", err)
	}
	return nil
}
