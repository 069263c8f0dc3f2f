package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/sessionproto"
)

const (
	codeFailure = 1
	codeUsage   = 2
	// codeOwnFailure is for the commands whose other codes are a guest command's.
	codeOwnFailure = 125
)

// passesCodes, as an annotation, marks such a command.
const passesCodes = "passes-codes"

// exitCode is an outcome that needs no more words.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// failure is an error from a command's work, as against its command line.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// exit is the one place where errors become words and exit codes.
func (a *app) exit(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if _, ok := errors.AsType[failure](err); !ok {
		next := cmp.Or(problem.From(err).Hint, "see `"+cmd.CommandPath()+" --help`")
		a.complain(problem.New(problem.Invalid, "%s", strings.TrimSpace(err.Error())).Next("%s", next))
		return codeUsage
	}
	switch invalid := a.complain(err) == problem.Invalid; {
	case cmd.Annotations[passesCodes] != "":
		return codeOwnFailure
	case invalid:
		return codeUsage
	}
	return codeFailure
}

// complain prints the cause and the next step. Either may quote a guest.
func (a *app) complain(err error) problem.Code {
	p := sessionproto.Problem(err)
	if p.Hint == "" && p.Code == problem.Internal {
		p.Hint = "`sbx doctor` checks this host, and daemon.log in the state directory may say more"
	}
	a.progress.clear()
	fmt.Fprintf(a.stderr, "sbx: %s\n", termtext.Lines(p.Message))
	if p.Hint != "" {
		fmt.Fprintf(a.stderr, "  next: %s\n", termtext.Lines(p.Hint))
	}
	return p.Code
}

// needs checks a command's arguments, and names the first that is missing.
// extra is how many more it takes, or -1 for any number.
func needs(extra int, required ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < len(required) {
			return problem.New(problem.Invalid, "%s is missing", required[len(args)]).Next("%s", usage(cmd))
		}
		if most := len(required) + extra; extra >= 0 && len(args) > most {
			return problem.New(problem.Invalid, "`%s` does not take %q", cmd.CommandPath(), args[most]).Next("%s", usage(cmd))
		}
		return nil
	}
}

// usage shows where a command's arguments go, since their names alone mean nothing.
func usage(cmd *cobra.Command) string {
	form := strings.ReplaceAll(cmd.UseLine(), " [flags]", "")
	return fmt.Sprintf("write `%s`; `%s --help` has examples", form, cmd.CommandPath())
}

// refuseBinaryFlags keeps JSON from silently changing a value on its way to the daemon.
func refuseBinaryFlags(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		if !utf8.ValidString(strings.Join(values, " ")) {
			err = problem.New(problem.Invalid, "the value of --%s is not UTF-8", flag.Name).Next("encode it, or pass it in a file")
		}
	})
	return err
}
