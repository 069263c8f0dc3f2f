package api

import (
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// ExecRequest describes a command to run in a workspace.
type ExecRequest struct {
	// Argv is run as it is, with no shell. Empty means the user's login shell.
	Argv    Argv              `json:"argv,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	// TimeoutMS ends the command after that many milliseconds. 0 is no limit.
	TimeoutMS int64 `json:"timeout_ms,omitempty"`
	// TTY gives the command a terminal, and so merges its stderr into its stdout.
	TTY *TTY `json:"tty,omitempty"`
	// Service runs it in that Compose service, whose user, directory and variables are then the defaults.
	Service string `json:"service,omitempty"`
}

// TTY describes a terminal.
type TTY struct {
	Term string `json:"term,omitempty"`
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

// Exit is how a command ended.
type Exit struct {
	// Code is as a shell has it: 128+N for a signal, 126 and 127 for a program
	// that cannot be run or found, and 124 for a time-out.
	Code     int  `json:"code"`
	TimedOut bool `json:"timed_out,omitempty"`
}

// Argv is a command's arguments. A JSON string cannot hold bytes that are not
// UTF-8, as a file name may, so such an argument is written {"base64": "..."}.
type Argv []string

type rawArgument struct {
	Base64 []byte `json:"base64"`
}

func (a Argv) MarshalJSON() ([]byte, error) {
	values := make([]any, len(a))
	for i, arg := range a {
		if values[i] = arg; !utf8.ValidString(arg) {
			values[i] = rawArgument{[]byte(arg)}
		}
	}
	return json.Marshal(values)
}

func (a *Argv) UnmarshalJSON(data []byte) error {
	var values []json.RawMessage
	if err := json.Unmarshal(data, &values); err != nil {
		return err
	}
	*a = slices.Grow((*a)[:0], len(values))[:len(values)]
	for i, value := range values {
		var raw rawArgument
		if value[0] != '{' {
			if err := json.Unmarshal(value, &(*a)[i]); err != nil {
				return err
			}
		} else if err := json.Unmarshal(value, &raw); err != nil {
			return err
		} else {
			(*a)[i] = string(raw.Base64)
		}
	}
	return nil
}
