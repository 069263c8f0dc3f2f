package guest

import (
	"cmp"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// A command is all that is decided about a process before it starts.
type command struct {
	user     *account
	program  string // found through PATH if it has no slash
	argv     []string
	dir      string
	env      environment
	terminal *terminal // nil for pipes

	// within, if it is set, runs the fork in a service's namespaces.
	within func(work func() error) error
	// clone has the flags for new namespaces, and extra the descriptors that follow stderr.
	clone uintptr
	extra []uintptr
}

// newCommand fills in what user, workdir and env leave open from the hello.
func (a *agent) newCommand(user, workdir string, env []string) (*command, error) {
	d, err := a.currentDefaults()
	if err != nil {
		return nil, err
	}
	return d.newCommand(user, workdir, env)
}

func (d *defaults) newCommand(user, workdir string, env []string) (*command, error) {
	u, err := lookupAccount(cmp.Or(user, d.user))
	if err != nil {
		return nil, err
	}
	c := &command{user: u, dir: firstDirectory(d.workdir, u.home)}
	c.env.set("PATH="+defaultPath, "HOME="+u.home, "USER="+u.name, "LOGNAME="+u.name, "SHELL="+u.shell)
	c.env.set(d.env...)
	c.env.set(env...)
	c.env.set(pathVariable + "=" + c.env.get("PATH"))

	if workdir != "" {
		workdir = c.resolve(workdir)
		if !isDirectory(workdir) {
			return nil, problem.New(problem.NotFound, "the workspace has no directory %q", workdir).Next("make the directory first, or choose another --workdir")
		}
		c.dir = workdir
	}
	return c, nil
}

// resolve makes a path absolute. ~ is the user's home.
func (c *command) resolve(name string) string {
	switch {
	case name == "~" || strings.HasPrefix(name, "~/"):
		return c.user.home + name[1:]
	case path.IsAbs(name):
		return name
	}
	return c.dir + "/" + name
}

func (c *command) runArgv(argv []string) { c.program, c.argv = argv[0], argv }

func (c *command) runLoginShell() {
	c.program, c.argv = c.user.shell, []string{"-" + path.Base(c.user.shell)}
}

func isDirectory(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func firstDirectory(candidates ...string) string {
	if i := slices.IndexFunc(candidates, isDirectory); i >= 0 {
		return candidates[i]
	}
	return "/"
}

// candidates lists the files that the program may be, in the order of PATH.
// Looking first saves a fork for each directory that lacks it.
func (c *command) candidates() (files []string) {
	if strings.Contains(c.program, "/") {
		return []string{c.program}
	}
	for dir := range strings.SplitSeq(c.env.get("PATH"), ":") {
		if !path.IsAbs(dir) {
			dir = c.dir + "/" + dir
		}
		file := path.Join(dir, c.program)
		if info, err := os.Stat(file); err == nil && !info.IsDir() {
			files = append(files, file)
		}
	}
	return files
}

// fork starts the command in a session of its own. Like execvp, it passes over
// files that the user may not run.
func (c *command) fork(children *reaper, stdio [3]int) (*child, error) {
	attr := &syscall.ProcAttr{
		Dir:   c.dir,
		Env:   c.env,
		Files: append([]uintptr{uintptr(stdio[0]), uintptr(stdio[1]), uintptr(stdio[2])}, c.extra...),
		Sys: &syscall.SysProcAttr{
			Setsid:     true,
			Cloneflags: c.clone,
			Setctty:    c.terminal != nil,
			Credential: &syscall.Credential{Uid: c.user.uid, Gid: c.user.gid, Groups: c.user.groups},
		},
	}
	// Where setgroups is forbidden there is only root, who has nothing to drop.
	if c.user.uid == 0 && slices.Equal(c.user.groups, []uint32{0}) {
		attr.Sys.Credential = nil
	}
	var failure error = syscall.ENOENT
	for _, file := range c.candidates() {
		started, err := children.start(file, c.argv, attr)
		if !errors.Is(err, syscall.EACCES) {
			return started, err
		}
		failure = err
	}
	// The child reports a failed chdir just as it does a failed exec.
	if err := c.user.do(func() error { return unix.Stat(c.dir+"/.", new(unix.Stat_t)) }); errors.Is(err, syscall.EACCES) {
		return nil, problem.New(problem.Invalid, "user %s may not enter %q", c.user.name, c.dir).Next("choose another --workdir or --user")
	}
	return nil, failure
}

// An environment holds each name once.
type environment []string

func (e environment) index(name string) int {
	prefix := name + "="
	return slices.IndexFunc(e, func(entry string) bool { return strings.HasPrefix(entry, prefix) })
}

func (e environment) get(name string) string {
	if i := e.index(name); i >= 0 {
		return e[i][len(name)+1:]
	}
	return ""
}

// set skips entries that the kernel could not pass on.
func (e *environment) set(entries ...string) {
	for _, entry := range entries {
		name, _, ok := strings.Cut(entry, "=")
		if !ok || name == "" || strings.ContainsRune(entry, 0) {
			continue
		}
		if i := e.index(name); i >= 0 {
			(*e)[i] = entry
		} else {
			*e = append(*e, entry)
		}
	}
}
