// Package dockerfile has BuildKit read a Dockerfile, within limits, and gives
// each instruction the line that its errors name.
package dockerfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/base/units"
)

const (
	// maxBytes is low because the parser's time grows with the square of a word's length.
	maxBytes        = 256 * units.KiB
	maxInstructions = 1000
)

// A File is a parsed Dockerfile.
type File struct {
	// Args are the ARG instructions before the first FROM.
	Args   []Instruction
	Stages []Stage
	// Syntax is the front end that a comment at the top asks for, if any.
	Syntax string
}

// A Stage is a FROM and what follows it.
type Stage struct {
	*instructions.Stage
	From  Instruction
	Steps []Instruction
}

// An Instruction has its variables as they were written, until [Instruction.Expand].
type Instruction struct {
	// Where is FILE:LINE, Text the instruction on one line, and Verb its first word in upper case.
	Where, Text, Verb string
	// Command is one of the commands of package instructions, or its Stage.
	Command any

	escape rune
}

// Fault is a mistake in the instruction.
func (in Instruction) Fault(format string, args ...any) *problem.Error {
	return problem.New(problem.Invalid, "%s: %.400s", in.Where, termtext.Line(fmt.Sprintf(format, args...))).Next("correct that line")
}

// Parse reads a Dockerfile. name is for errors.
func Parse(name string, data []byte) (*File, error) {
	all, err := Instructions(name, string(data))
	if err != nil {
		return nil, err
	}
	f := new(File)
	f.Syntax, _, _, _ = parser.DetectSyntax(data)
	for _, in := range all {
		switch stage, isFrom := in.Command.(*instructions.Stage); {
		case isFrom && f.Find(stage.Name) >= 0:
			return nil, in.Fault("there is already a stage %q", stage.Name)
		case isFrom:
			f.Stages = append(f.Stages, Stage{Stage: stage, From: in})
		case len(f.Stages) > 0:
			last := &f.Stages[len(f.Stages)-1]
			last.Steps = append(last.Steps, in)
		case in.Verb == "ARG":
			f.Args = append(f.Args, in)
		default:
			return nil, in.Fault("%s comes before any FROM", in.Verb).Next("begin with a line such as FROM sbx/base")
		}
	}
	if len(f.Stages) == 0 {
		return nil, problem.New(problem.Invalid, "%s has no FROM", name).Next("begin with a line such as FROM sbx/base")
	}
	return f, nil
}

// Find gives the index of the stage with a name, or -1.
func (f *File) Find(name string) int {
	return slices.IndexFunc(f.Stages, func(s Stage) bool { return s.Name != "" && strings.EqualFold(s.Name, name) })
}

// Instructions parses text that need have no FROM, such as an image's ONBUILD triggers.
func Instructions(name, text string) ([]Instruction, error) {
	if int64(len(text)) > maxBytes {
		return nil, problem.New(problem.Invalid, "%s is over the limit of %s", name, units.FormatSize(maxBytes)).Next("move long scripts to files, and COPY them")
	}
	if strings.ContainsRune(text, 0) {
		return nil, problem.New(problem.Invalid, "%s is not UTF-8 text", name).Next("save it as UTF-8")
	}
	// The parser would keep the carriage returns of a here-document.
	tree, err := parser.Parse(strings.NewReader(strings.ReplaceAll(text, "\r\n", "\n")))
	if err != nil {
		line := 1
		if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 && len(located.Locations[0]) > 0 {
			line = max(located.Locations[0][0].Start.Line, 1)
		}
		fault := Instruction{Where: fmt.Sprintf("%s:%d", name, line)}.Fault("%v", err)
		if strings.Contains(err.Error(), "unterminated heredoc") {
			fault.Hint = "end it with a line that has only the word after <<, with no space before or after"
		}
		return nil, fault
	}
	if len(tree.AST.Children) > maxInstructions {
		return nil, problem.New(problem.Invalid, "%s has more than %d instructions", name, maxInstructions).Next("join some of them")
	}
	var all []Instruction
	for _, node := range tree.AST.Children {
		in := Instruction{Where: fmt.Sprintf("%s:%d", name, node.StartLine), Text: strings.TrimSpace(node.Original), Verb: strings.ToUpper(node.Value), escape: tree.EscapeToken}
		in.Command, err = instructions.ParseInstruction(node)
		if _, unknown := errors.AsType[*instructions.UnknownInstructionError](err); unknown {
			return nil, in.Fault("there is no instruction %s", in.Verb).Next(`check its spelling, and that the line before ends in \ if this one continues it`)
		}
		if err != nil {
			return nil, in.Fault("%v", err)
		}
		if run, ok := in.Command.(*instructions.RunCommand); ok && len(run.CmdLine) == 0 {
			return nil, in.Fault("RUN needs an argument")
		}
		all = append(all, in)
	}
	return all, nil
}
