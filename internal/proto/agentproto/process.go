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

// ProgramJobs is the same keeper, for the operations below. An agent from before them would take
// them for ProcessAttach. It does not know this name, and so ends with [CodeUnknownProgram].
const ProgramJobs = "jobs@sbx"

// CodeUnknownProgram is the exit code of a program that is not found.
const CodeUnknownProgram = 127

const (
	ProcessRead = "read" // an api.ProcessOutput
	ProcessKill = "kill" // an api.Process, once it has ended
	SessionFind = "find" // the api.Process of a session that runs, or null
	SessionOpen = "open" // that, after starting it from the rest of the Command if there is none
	SessionJoin = "join" // as SessionOpen, but then its terminal, until it or the input ends
)

// A ProcessCall is a request to [ProgramProcess].
type ProcessCall struct {
	Op        string `json:"op"`
	ID        int    `json:"id,omitempty"`
	Signal    string `json:"signal,omitempty"`
	OpenStdin bool   `json:"open_stdin,omitempty"`
	TimeoutMS int64  `json:"timeout_ms,omitempty"`
	Session   string `json:"session,omitempty"`
	Offset    int64  `json:"offset,omitempty"`
}

// Argv gives the arguments that make the call.
func (c ProcessCall) Argv(command ...string) []string {
	program := ProgramJobs
	switch c.Op {
	case ProcessStart, ProcessList, ProcessSignal, ProcessAttach:
		program = ProgramProcess
	}
	text, _ := json.Marshal(c) // it has only plain fields
	return append([]string{program, string(text)}, command...)
}

// OnlyLooks says that argv makes a call to [ProgramJobs] that starts and changes nothing.
func OnlyLooks(argv []string) bool {
	var c ProcessCall
	return len(argv) == 2 && argv[0] == ProgramJobs && json.Unmarshal([]byte(argv[1]), &c) == nil && (c.Op == ProcessRead || c.Op == SessionFind)
}
