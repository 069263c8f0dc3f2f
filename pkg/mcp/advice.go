package mcp

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
)

// The rest of sbx advises a person at a shell on the host. An agent has only its tools.

const (
	rebootAdvice = "call exec with `sudo reboot`, which ends its processes; a few seconds later, any call boots it afresh, with its files"
	sudoAdvice   = "the file tools act as the workspace's user; call exec with sudo"
	userAdvice   = "tell the user, who finds the remedy in this server's log"
	retryAdvice  = "try again, since a workspace that has rebooted or crashed boots afresh; if it goes on, " + userAdvice
)

// advice replaces a hint that has the mark in it. The first that fits counts.
var advice = []struct{ mark, instead string }{
	{"--user root", sudoAdvice},
	{"list it, or name a file", "call list_files, or name a file"},
	{"read it, or name a directory", "call read_file, or name a directory"},
	{"check the path", "list_files and glob show what is there"},
	{"pipe it through `sbx exec`", "read it with exec"},
	{"another --workdir", "choose another workdir, or make that one with exec"},
	{"a larger --disk with", "delete files in the workspace, with exec"},

	{"`sbx kill NAME ID` ends one", "list_jobs shows them, and kill_job ends one"},
	{"`sbx ps NAME` lists them", "list_jobs shows them; a reboot or a crash ends them all"},
	{"give it a new one, and end its processes", rebootAdvice},
	{"a boot from disk replaces it", rebootAdvice},
	{"may be out of memory, processes or terminals", "it may be out of memory or processes; list_jobs shows its jobs, and kill_job ends one"},
	{"whether it still runs", "call it again if that is harmless; list shows the workspace's state"},
	{"whether the workspace still runs", "the command may still run; list shows the workspace's state"},
	{"shows the guest's console", retryAdvice},
	{"` may say why", retryAdvice},
	{"shows it as stopped", "try again once list shows it as stopped"},
	{"`sbx resume ", "ask the user to resume it, or call create for another"},

	{"take it with `sbx git pull", "commit and push it with exec, or ask the user to pull it; remove with force deletes it for good"},
	{"if there is none to keep", "look with exec; if there is none to keep, call remove with force"},
	{"`sbx rm --force", "remove with force deletes it for good"},
	{"remove it with `sbx rm", "call remove, or ask the user to rescue its files"},
	{"use it with `sbx ssh", "choose another name; list shows the workspaces that you can use"},
	{"remove it with `sbx snapshot rm", "choose another name, or call remove_snapshot"},
	{"bring it back with `sbx create", "call create with its snapshot, which list shows"},
	{"`sbx ls` lists them", "call list to see them, or create to make one"},
	{"`sbx snapshot ls` lists", "call list to see the snapshots"},
	{"choose --count from", "give another count, or leave it out for one copy"},
	{"choose a smaller --count", "give a smaller count, or make room with remove"},
}

var (
	// forPeople finds a command of sbx, a flag or one of sbx's variables.
	forPeople = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile("(`|: |^)sbx [a-z%]|(^|[ `(])--[a-z]|SBX_[A-Z]")
	})
	// inCause finds the same in a cause, and quoted text, which is the agent's or a guest's.
	inCause = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`"(\\.|[^"\\])*"|` + "`sbx [^`]*`( is a command)?|(^| )--[a-z][a-z-]*|SBX_[A-Z_]+")
	})
)

// reword gives a failure in terms of the tools.
func reword(err error) *problem.Error {
	p := sessionproto.Problem(err)
	if _, daemons := errors.AsType[*api.Error](err); daemons {
		p.Message = rewordCause(p)
	}
	p.Hint = rewordHint(p)
	return p
}

func rewordHint(p *problem.Error) string {
	for _, a := range advice {
		if strings.Contains(p.Hint, a.mark) {
			return a.instead
		}
	}
	switch {
	case !forPeople().MatchString(p.Hint):
		return p.Hint
	case p.Code == problem.NoRoom:
		return "remove and remove_snapshot make room on the host; if that is not enough, " + userAdvice
	case strings.HasPrefix(p.Hint, "try again"):
		return "try again; if it goes on, " + userAdvice
	}
	return userAdvice
}

// rewordCause leaves alone the lines after the first, which are a program's output or a list of files.
func rewordCause(p *problem.Error) string {
	first, _, _ := strings.Cut(p.Message, "\n")
	return inCause().ReplaceAllStringFunc(first, func(found string) string {
		switch {
		case strings.HasSuffix(found, "` is a command"):
			return "that name is reserved"
		case found[0] == '`':
			return "the user's own command"
		case strings.HasPrefix(found, "SBX_"):
			return "a variable of the user's"
		case found[0] == '"' || !slices.Contains([]problem.Code{problem.Invalid, problem.Forbidden}, p.Code):
			// Only a refused request names the flags of sbx. Elsewhere they belong to a guest's command.
			return found
		}
		return strings.Replace(found, "--", "the option ", 1)
	}) + p.Message[len(first):]
}

// explain gives the text of a failed call. Advice that only the user can follow goes to the log.
func (s *server) explain(tool string, err error) error {
	p := reword(err)
	if strings.HasSuffix(p.Hint, userAdvice) {
		original := sessionproto.Problem(err)
		s.log(api.Progress{Notice: fmt.Sprintf("the agent's %s failed: %.4000s; next: %s", tool, original.Message, original.Hint)})
	}
	return fmt.Errorf("%.4000s\nnext: %.1000s", p.Message, cmp.Or(p.Hint, "try again; if it goes on, tell the user"))
}
