package dockerfile

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

const (
	// maxWord keeps a few lines of ENV A=$A$A from filling the memory.
	maxWord = 64 * units.KiB
	// maxWorstCase bounds all the words of an instruction, and the most that one could come to while it is expanded.
	maxWorstCase = 64 * units.MiB
)

// Expand replaces the variables in the parts of the command where Docker does. It is for one use.
func (in Instruction) Expand(vars map[string]string) (err error) {
	total := 0
	expander := func(lex *shell.Lex) instructions.SingleWordExpander {
		return func(word string) (string, error) {
			word, err := in.expand(lex, word, vars)
			if total += len(word); int64(total) > maxWorstCase {
				return "", in.Fault("the values are longer than the limit of %s", units.FormatSize(maxWorstCase))
			}
			return word, err
		}
	}
	// An ARG's default counts only if it is given no value.
	if c, ok := in.Command.(instructions.SupportsSingleWordExpansion); ok && in.Verb != "ARG" {
		err = c.Expand(expander(shell.NewLex(in.escape)))
	}
	if c, ok := in.Command.(instructions.SupportsSingleWordExpansionRaw); ok && err == nil {
		lex := shell.NewLex('\\')
		lex.SkipProcessQuotes = true
		err = c.ExpandRaw(expander(lex)) // its here-documents
	}
	if problem.Is(err, problem.Internal) {
		return in.Fault("%v", err)
	}
	return err
}

// Word replaces the variables in a word, and takes away its quotes.
func (in Instruction) Word(word string, vars map[string]string) (string, error) {
	return in.expand(shell.NewLex(in.escape), word, vars)
}

func (in Instruction) expand(lex *shell.Lex, word string, vars map[string]string) (string, error) {
	env := &meteredVars{vars: vars, word: word, worstCase: int64(len(word))}
	if strings.Contains(word, "//") {
		env.nests = regexp.MustCompile("[$][{][^/]+//[^}]*[$\"'`\\\\]").MatchString(word)
	}
	expanded, _, err := lex.ProcessWord(word, env)
	if env.worstCase > maxWorstCase || int64(len(expanded)) > maxWord {
		return "", in.Fault("a value is longer than the limit of %s", units.FormatSize(maxWord))
	}
	if err != nil {
		return "", in.Fault("%v", err)
	}
	return expanded, nil
}

// meteredVars gives the lexer no more values once the word could be too large, since the lexer has no limit.
type meteredVars struct {
	vars      map[string]string
	word      string
	worstCase int64
	// nests says that the NEW of some ${NAME//OLD/NEW} may hold variables itself.
	nests bool
}

func (m *meteredVars) Keys() []string { return slices.Collect(maps.Keys(m.vars)) }

func (m *meteredVars) Get(name string) (string, bool) {
	value, set := m.vars[name]
	perByte := int64(1)
	if replacesAll := strings.Contains(m.word, "${"+name+"//"); replacesAll && m.nests {
		perByte = m.worstCase
	} else if replacesAll {
		perByte = int64(len(m.word))
	}
	if m.worstCase = min(m.worstCase+perByte*int64(len(value)), maxWorstCase+1); m.worstCase > maxWorstCase {
		return "", set
	}
	return value, set
}
