package dockerfile

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"sbx/internal/base/units"
)

// maxWord keeps a few lines of ENV A=$A$A from filling the memory.
const maxWord = 64 * units.KiB

// variables is a map in the form that BuildKit's lexer reads.
type variables map[string]string

func (v variables) Get(name string) (string, bool) {
	value, ok := v[name]
	return value, ok
}

func (v variables) Keys() []string { return slices.Collect(maps.Keys(v)) }

// Expand replaces the variables in a word, and takes away its quotes.
func (in Instruction) Expand(word string, vars map[string]string) (string, error) {
	return in.expand(shell.NewLex(in.escape), word, vars)
}

func (in Instruction) expand(lex *shell.Lex, word string, vars map[string]string) (string, error) {
	size := len(word)
	for _, rest := range strings.Split(word, "$")[1:] {
		name := strings.TrimPrefix(rest, "{")
		if end := strings.IndexFunc(name, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }); end >= 0 {
			name = name[:end]
		}
		size += len(vars[name])
	}
	if int64(size) > maxWord {
		return "", in.Fault("a value is longer than the limit of %s", units.FormatSize(maxWord))
	}
	expanded, _, err := lex.ProcessWord(word, variables(vars))
	if err != nil {
		return "", in.Fault("%v", err)
	}
	return expanded, nil
}

// Heredoc gives the here-document that an argument such as <<EOF stands for.
func (in Instruction) Heredoc(arg string) (parser.Heredoc, bool) {
	if named := parser.MustParseHeredoc(arg); named != nil && !in.JSON {
		for _, doc := range in.Heredocs {
			if doc.Name == named.Name {
				if doc.Chomp {
					doc.Content = parser.ChompHeredocContent(doc.Content)
				}
				return doc, true
			}
		}
	}
	return parser.Heredoc{}, false
}

// ExpandHeredoc gives the file that COPY makes of a here-document.
func (in Instruction) ExpandHeredoc(doc parser.Heredoc, vars map[string]string) (string, error) {
	if !doc.Expand {
		return doc.Content, nil
	}
	lex := shell.NewLex('\\')
	lex.SkipProcessQuotes = true
	return in.expand(lex, doc.Content, vars)
}

// Script gives what the shell of a RUN is to read. If that is a program with
// an interpreter of its own, it has to be run as a file instead.
func (in Instruction) Script() (text string, isProgram bool) {
	text = in.Args[0]
	if doc, ok := in.Heredoc(text); ok && len(strings.Fields(text)) == 1 {
		return doc.Content, strings.HasPrefix(doc.Content, "#!")
	}
	for _, doc := range in.Heredocs {
		text += "\n" + doc.Content + doc.Name
	}
	return text, false
}
