// Package dockerfile turns the tree from BuildKit's parser into stages, and
// refuses what is malformed before anything is built.
package dockerfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
}

// A Stage is a FROM and what follows it.
type Stage struct {
	From Instruction
	// Name is in lower case, and may be empty.
	Name  string
	Steps []Instruction
}

// An Instruction has its variables not yet expanded.
type Instruction struct {
	// Where is FILE:LINE, and Text the instruction on one line.
	Where, Text string
	// Verb is in upper case.
	Verb  string
	Flags map[string][]string
	Args  []string
	// JSON says that Args was written as an array.
	JSON     bool
	Heredocs []parser.Heredoc

	escape rune
}

// Flag gives the last value of a flag.
func (in Instruction) Flag(name string) string {
	if values := in.Flags[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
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
	for _, in := range all {
		switch {
		case in.Verb == "FROM":
			stage, err := f.newStage(in)
			if err != nil {
				return nil, err
			}
			f.Stages = append(f.Stages, stage)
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

func (f *File) newStage(from Instruction) (Stage, error) {
	stage := Stage{From: from}
	if len(from.Args) == 1 {
		return stage, nil
	}
	if len(from.Args) != 3 || !strings.EqualFold(from.Args[1], "as") {
		return stage, from.Fault("FROM takes an image, and then AS NAME or nothing")
	}
	stage.Name = strings.ToLower(from.Args[2])
	// A number names a stage by its place.
	if strings.Trim(stage.Name, "abcdefghijklmnopqrstuvwxyz0123456789._-") != "" || stage.Name[0] <= '9' {
		return stage, from.Fault("%q cannot name a stage", from.Args[2]).Next("begin with a letter, and use letters, digits and ._-")
	}
	if f.Find(stage.Name) >= 0 {
		return stage, from.Fault("there is already a stage %q", stage.Name)
	}
	return stage, nil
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
		return nil, Instruction{Where: fmt.Sprintf("%s:%d", name, line)}.Fault("%v", err)
	}
	if len(tree.AST.Children) > maxInstructions {
		return nil, problem.New(problem.Invalid, "%s has more than %d instructions", name, maxInstructions).Next("join some of them")
	}
	var all []Instruction
	for _, node := range tree.AST.Children {
		in := Instruction{
			Where: fmt.Sprintf("%s:%d", name, node.StartLine), Text: strings.TrimSpace(node.Original), Verb: strings.ToUpper(node.Value),
			Flags: map[string][]string{}, JSON: node.Attributes["json"], Heredocs: node.Heredocs, escape: tree.EscapeToken,
		}
		for arg := node.Next; arg != nil; arg = arg.Next {
			in.Args = append(in.Args, arg.Value)
		}
		if err := in.check(node.Flags); err != nil {
			return nil, err
		}
		all = append(all, in)
	}
	return all, nil
}

// grammar gives how many arguments an instruction needs, and its flags.
func grammar(verb string) (args int, flags []string, known bool) {
	switch verb {
	case "FROM":
		return 1, []string{"platform"}, true
	case "RUN":
		return 1, []string{"mount", "network", "security"}, true
	case "COPY":
		return 2, []string{"from", "chown", "chmod", "link", "exclude", "parents"}, true
	case "ADD":
		return 2, []string{"checksum", "chown", "chmod", "link", "exclude"}, true
	case "HEALTHCHECK":
		return 1, []string{"interval", "timeout", "start-period", "start-interval", "retries"}, true
	case "ARG", "ENV", "LABEL", "USER", "WORKDIR", "SHELL", "ONBUILD", "EXPOSE", "VOLUME", "STOPSIGNAL", "MAINTAINER":
		return 1, nil, true
	case "CMD", "ENTRYPOINT":
		return 0, nil, true
	}
	return 0, nil, false
}

func (in Instruction) check(flags []string) error {
	need, allowed, known := grammar(in.Verb)
	if !known {
		return in.Fault("there is no instruction %s", in.Verb).Next(`check its spelling, and that the line before ends in \ if this one continues it`)
	}
	for _, flag := range flags {
		name, value, hasValue := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		switch {
		case !slices.Contains(allowed, name):
			return in.Fault("%s has no flag --%s here", in.Verb, name)
		case !hasValue && name != "link" && name != "parents":
			return in.Fault("--%s needs a value, as in --%[1]s=VALUE", name)
		case !hasValue:
			value = "true"
		}
		in.Flags[name] = append(in.Flags[name], value)
	}
	switch {
	case len(in.Args) < need && need == 2:
		return in.Fault("%s needs a source and a destination", in.Verb)
	case len(in.Args) < need:
		return in.Fault("%s needs an argument", in.Verb)
	case in.Verb == "SHELL" && !in.JSON:
		return in.Fault(`SHELL takes an array, such as ["/bin/bash", "-c"]`)
	}
	return nil
}
