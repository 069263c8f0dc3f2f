// Package jobtext words jobs and sessions, the same for `sbx ps` and the live view.
package jobtext

import (
	"fmt"
	"strings"
	"unicode"

	"sbx/pkg/api"
)

// State is one word, so that a table can be read with awk.
func State(p api.Process) string {
	switch {
	case p.Exit != nil && p.Exit.TimedOut:
		return "timed-out"
	case p.Exit != nil:
		return fmt.Sprintf("exited(%d)", p.Exit.Code)
	case p.Session == "":
		return "running"
	case p.Clients > 1:
		return fmt.Sprintf("attached(%d)", p.Clients)
	case p.Clients == 1:
		return "attached"
	}
	return "detached"
}

// Command is what runs now, quoted as for a shell. It may hold control characters.
func Command(p api.Process) string {
	argv := p.Argv
	if len(p.Foreground) > 0 {
		argv = p.Foreground
	}
	words := make([]string, len(argv))
	for i, word := range argv {
		if i == 0 {
			word = strings.TrimPrefix(word, "-") // the mark of a login shell
		}
		special := func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-+=.,:/@%…", r)
		}
		if words[i] = word; word == "" || strings.ContainsFunc(word, special) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
