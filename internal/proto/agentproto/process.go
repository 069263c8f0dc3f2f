package agentproto

import "encoding/json"

// ProgramProcess, as the first argument of a Command, is the agent's keeper of
// background commands. The second is a [ProcessCall].
const ProgramProcess = "process@sbx"

// The operations, with what each prints.
const (
	ProcessStart  = "start"  // an api.Process, for the rest of the Command
	ProcessList   = "list"   // an array of them
	ProcessSignal = "signal" // one, as it was before
	ProcessAttach = "attach" // the command's output; the exit code is its own too
)

// A ProcessCall is a request to [ProgramProcess].
type ProcessCall struct {
	Op        string `json:"op"`
	ID        int    `json:"id,omitempty"`
	Signal    string `json:"signal,omitempty"`
	OpenStdin bool   `json:"open_stdin,omitempty"`
	TimeoutMS int64  `json:"timeout_ms,omitempty"`
}

// Argv gives the arguments that make the call.
func (c ProcessCall) Argv(command ...string) []string {
	text, _ := json.Marshal(c) // it has only plain fields
	return append([]string{ProgramProcess, string(text)}, command...)
}
