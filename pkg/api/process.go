package api

import "time"

// RunRequest describes a command whose output comes back in the reply.
type RunRequest struct {
	ExecRequest
	// Stdin is all of its input.
	Stdin string `json:"stdin,omitempty"`
}

// RunResult is how such a command went. Bytes that are not UTF-8 are replaced.
type RunResult struct {
	Exit
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Truncated says that only the first MiB of a stream is given.
	Truncated bool `json:"truncated"`
}

// Output is a piece of what a command has printed, in a streamed reply.
type Output struct {
	// Stream is stdout or stderr.
	Stream string `json:"stream"`
	Data   []byte `json:"data"`
}

// ProcessRequest describes a command to run in the background.
type ProcessRequest struct {
	ExecRequest
	// OpenStdin keeps its input open for clients that attach. Otherwise that is empty.
	OpenStdin bool `json:"open_stdin,omitempty"`
	// Tag is the caller's own word for it, of up to 256 bytes.
	Tag string `json:"tag,omitempty"`
}

// A Process is a background command, as its guest describes it. It goes on
// through a pause and in each fork, and is forgotten when the workspace stops.
type Process struct {
	ID        int       `json:"id"`
	PID       int       `json:"pid"`
	Argv      Argv      `json:"argv"`
	User      string    `json:"user"`
	StartedAt time.Time `json:"started_at"`
	// Exit is null while it runs.
	Exit *Exit `json:"exit"`
	// DroppedBytes is how much of the start of its output is no longer kept.
	DroppedBytes int64  `json:"dropped_bytes"`
	Tag          string `json:"tag,omitempty"`
	// Terminal says that it has one.
	Terminal bool `json:"terminal,omitempty"`
	// Env and Workdir are as its request gave them. Only a full listing has them, and all of a long Argv.
	Env     map[string]string `json:"env,omitempty"`
	Workdir string            `json:"workdir,omitempty"`

	// Session is its name if it is a named session: a terminal that clients join and leave.
	Session string `json:"session,omitempty"`
	// Clients counts those that are attached to the session.
	Clients int `json:"clients,omitempty"`
	// Foreground is the command that the session's shell is running, if it is not at its prompt.
	Foreground Argv `json:"foreground,omitempty"`
}

// ProcessOutput is what a background command has printed so far. Offsets count
// the bytes of both of its streams together, from its start.
type ProcessOutput struct {
	// Offset is where Output begins. It is past the one asked for if some is no longer kept.
	Offset int64    `json:"offset"`
	Output []Output `json:"output"`
	// NextOffset is the one to ask for next.
	NextOffset int64 `json:"next_offset"`
	// Exit is null until the command has ended and there is no more to come.
	Exit *Exit `json:"exit"`
}

// A ProcessEvent is one line of the stream that follows a background command:
// first Process, then each Output, and last Exit or Error.
type ProcessEvent struct {
	Process *Process `json:"process,omitempty"`
	Output  *Output  `json:"output,omitempty"`
	Exit    *Exit    `json:"exit,omitempty"`
	// Signal comes with Exit, and is the number of the signal that ended the command, if one did.
	Signal int    `json:"signal,omitempty"`
	Error  *Error `json:"error,omitempty"`
}

// SignalRequest names a signal, as "INT" or "KILL". Empty means "TERM".
type SignalRequest struct {
	Signal string `json:"signal,omitempty"`
}
