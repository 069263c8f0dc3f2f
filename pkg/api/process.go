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
	DroppedBytes int64 `json:"dropped_bytes"`
}

// SignalRequest names a signal, as "INT" or "KILL". Empty means "TERM".
type SignalRequest struct {
	Signal string `json:"signal,omitempty"`
}
