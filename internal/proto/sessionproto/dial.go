package sessionproto

import (
	"encoding/json"
	"fmt"
	"io"
)

const maxDialLine = 16 << 10

// Dialed reads the [Line] that starts a session with a guest's port, which says
// whether the port answered. It reads no further: the rest is the port's own stream.
func Dialed(session io.Reader) error {
	var text []byte
	for next := []byte{0}; next[0] != '\n' && len(text) < maxDialLine; text = append(text, next[0]) {
		if _, err := io.ReadFull(session, next); err != nil {
			return fmt.Errorf("the workspace went away before its port answered: %w", err)
		}
	}
	var line Line[struct{}]
	if err := json.Unmarshal(text, &line); err != nil || line.Error == nil {
		return err
	}
	return line.Error
}
