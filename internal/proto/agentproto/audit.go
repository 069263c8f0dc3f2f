package agentproto

import (
	"encoding/json"
	"slices"
)

// ForAudit gives a Command's arguments as a person would read them. Keystrokes and polls
// are not logged: they come so often that they would push the commands out of the log.
func ForAudit(argv []string) (shown []string, logged bool) {
	var call struct {
		Op string `json:"op"`
	}
	if len(argv) < 2 || argv[0] != ProgramJobs && argv[0] != ProgramFiles || json.Unmarshal([]byte(argv[1]), &call) != nil {
		return argv, true
	}
	switch {
	case argv[0] == ProgramFiles:
		return append([]string{ProgramFiles, call.Op}, argv[2:]...), call.Op != WatchPoll
	case call.Op == ProcessRun:
		return argv[2:], true
	}
	return argv, !slices.Contains([]string{ProcessInput, ProcessResize, ProcessFind, ProcessRead, SessionFind}, call.Op)
}
