package envvar

import (
	"os"
	"strings"
	"unicode"

	"sbx/internal/base/problem"
	"sbx/internal/base/textfile"
)

// Set adds NAME=VALUE to env. A bare NAME takes this process's value, and is
// left out if there is none, as Docker does it.
func Set(env map[string]string, entry string) {
	if name, value, ok := strings.Cut(entry, "="); ok {
		env[name] = value
	} else if value, ok := os.LookupEnv(entry); ok {
		env[entry] = value
	}
}

// ReadFile adds the variables of a dotenv file to env.
//
// Values are literal. The dotenv libraries expand $NAME, which silently
// changes a password that holds a dollar sign, and they quote the value in their errors.
func ReadFile(env map[string]string, path string) error {
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	for rest := text; rest != ""; {
		line := 1 + strings.Count(text[:len(text)-len(rest)], "\n")
		var complaint string
		if rest, complaint = readEntry(env, rest); complaint != "" {
			return problem.New(problem.Invalid, "%s, line %d: %s", path, line, complaint).Next(`write NAME=VALUE or NAME="VALUE"`)
		}
	}
	return nil
}

// readEntry reads one line, or more if a quoted value spans them.
func readEntry(env map[string]string, text string) (rest, complaint string) {
	line, rest, _ := strings.Cut(text, "\n")
	if trimmed := strings.TrimSpace(line); trimmed == "" || trimmed[0] == '#' {
		return rest, ""
	}
	head, value, assigned := strings.Cut(line, "=")
	words := strings.Fields(head)
	if len(words) == 2 && words[0] == "export" {
		words = words[1:]
	}
	if len(words) != 1 || strings.ContainsFunc(words[0], notInName) {
		return "", "this is not a variable"
	}
	name := words[0]
	if !assigned {
		Set(env, name)
		return rest, ""
	}
	start := strings.TrimLeft(value, " \t")
	if start == "" || start[0] != '"' && start[0] != '\'' {
		for _, comment := range []string{" #", "\t#"} {
			value, _, _ = strings.Cut(value, comment)
		}
		env[name] = strings.TrimSpace(value)
		return rest, ""
	}
	value, after, closed := unquote(text[len(line)-len(start):])
	if !closed {
		return "", "the quote in the value of " + name + " is never closed"
	}
	after, rest, _ = strings.Cut(after, "\n")
	if after = strings.TrimSpace(after); after != "" && after[0] != '#' {
		return "", "there is more after the quoted value of " + name
	}
	env[name] = value
	return rest, ""
}

func notInName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_.-", r)
}

// unquote reads from an opening quote to its match. Double quotes know \n, \r, \t, \", \$ and \\.
func unquote(text string) (value, rest string, closed bool) {
	var out strings.Builder
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == text[0] {
			return out.String(), text[i+1:], true
		}
		if c == '\\' && text[0] == '"' && i+1 < len(text) {
			if at := strings.IndexByte(`nrt"$\`, text[i+1]); at >= 0 {
				c = "\n\r\t\"$\\"[at]
				i++
			}
		}
		out.WriteByte(c)
	}
	return "", "", false
}
