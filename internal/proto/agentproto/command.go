package agentproto

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// ProgramCopy, as the first argument of a Command, is the agent's own end of `sbx cp`.
const ProgramCopy = "copy@sbx"

// A Command is a program to run, with no shell in between.
type Command struct {
	Argv    []string // empty means the user's login shell
	User    string   // empty means that of the Hello
	Workdir string   // relative to that of the Hello
	Env     []string // NAME=VALUE, over those of the Hello
	TTY     *TTY
	Service string // one of the Hello's, to run in
}

// TTY asks for a terminal, which then carries stderr too.
type TTY struct {
	Term string `json:"term"`
	Cols uint16 `json:"cols"`
	Rows uint16 `json:"rows"`
}

type wireCommand struct {
	Argv    RawStrings `json:"argv,omitempty"`
	User    string     `json:"user,omitempty"`
	Workdir []byte     `json:"workdir,omitempty"`
	Env     RawStrings `json:"env,omitempty"`
	TTY     *TTY       `json:"tty,omitempty"`
	Service string     `json:"service,omitempty"`
}

// MarshalJSON keeps bytes that are not UTF-8.
func (c Command) MarshalJSON() ([]byte, error) {
	return json.Marshal(wireCommand{Raw(c.Argv), c.User, []byte(c.Workdir), Raw(c.Env), c.TTY, c.Service})
}

func (c *Command) UnmarshalJSON(data []byte) error {
	var w wireCommand
	if err := json.Unmarshal(data, &w); err != nil {
		return err
	}
	*c = Command{w.Argv.Strings(), w.User, string(w.Workdir), w.Env.Strings(), w.TTY, w.Service}
	return nil
}

// RawStrings are strings that JSON must not repair into UTF-8.
type RawStrings [][]byte

// Raw is the inverse of [RawStrings.Strings].
func Raw(list []string) (raw RawStrings) {
	for _, s := range list {
		raw = append(raw, []byte(s))
	}
	return raw
}

// Strings is the inverse of [Raw].
func (raw RawStrings) Strings() (list []string) {
	for _, b := range raw {
		list = append(list, string(b))
	}
	return list
}

// CertsDigest identifies a set of certificates. That of none is empty.
func CertsDigest(pem []byte) string {
	if len(pem) == 0 {
		return ""
	}
	sum := sha256.Sum256(pem)
	return hex.EncodeToString(sum[:])
}
