package guest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/payload"
	"sbx/pkg/guest/internal/container"
)

// modeService is the agent's binary as the first process of a service, until it has become the service's own program.
const modeService = "service"

// reportFD is closed by that process when the service runs, and otherwise gets the reason.
const reportFD = 3

// A launch is what that process is told.
type launch struct {
	Service agentproto.Service
	// Env and Files come from the workspace's network.
	Env   []string
	Files map[string][]byte
	Certs []byte
}

// launch returns once the service's own program runs.
func (k *services) launch(s *service) (*process, error) {
	if s.Root == "" {
		cmd, err := k.commandIn(s, agentproto.Command{Argv: s.Argv})
		if err != nil {
			return nil, err
		}
		if s.TTY {
			cmd.terminal = &terminal{}
		}
		return cmd.start(k.agent.children)
	}
	file, err := k.writeLaunch(s)
	if err != nil {
		return nil, err
	}
	report, reporter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer report.Close()
	cmd := &command{user: &account{groups: []uint32{0}}, dir: "/", clone: container.CloneFlags, extra: []uintptr{reporter.Fd()}, within: k.room.network(s).Enter}
	cmd.runArgv(append(payload.Reexec(modeService), file))
	if s.TTY {
		cmd.terminal = &terminal{}
	}
	p, err := cmd.start(k.agent.children)
	reporter.Close()
	if err != nil {
		return nil, err
	}
	if reason, _ := io.ReadAll(report); len(reason) > 0 {
		p.closeStreams()
		return nil, errors.New(string(reason))
	}
	return p, nil
}

func (k *services) writeLaunch(s *service) (file string, err error) {
	d, err := k.agent.currentDefaults()
	if err != nil {
		return "", err
	}
	hosts := slices.Concat([]string{"127.0.0.1\tlocalhost", "::1\tlocalhost ip6-localhost ip6-loopback"}, k.hostsOf(s), []string{""})
	l := launch{Service: s.Service, Env: d.networkEnv, Files: map[string][]byte{
		"/etc/hostname": []byte(s.Hostname + "\n"), "/etc/hosts": []byte(strings.Join(hosts, "\n")),
	}}
	for _, f := range d.networkFiles {
		l.Files[f.Path] = f.Data
	}
	l.Certs, _ = readFile("/" + addedCertsFile) // most hosts have none of their own
	if l.Service.Mounts, err = withSources(s.Service); err != nil {
		return "", err
	}
	text, err := json.Marshal(l)
	if err != nil {
		return "", err
	}
	file = path.Join(serviceRunDir, s.Name+".json")
	return file, replace(file, text, 0o600)
}

// serviceCommand is how commands run in a service. It looks at the files of the root that it is called in.
func serviceCommand(s agentproto.Service, inherited []string, asked agentproto.Command) (*command, error) {
	d := &defaults{user: s.User, workdir: cmp.Or(s.Workdir, "/"), env: slices.Concat([]string{"HOSTNAME=" + s.Hostname}, inherited, s.Env)}
	cmd, err := d.newCommand(asked.User, asked.Workdir, asked.Env)
	if err == nil {
		cmd.runAsked(asked)
	}
	return cmd, err
}

// commandIn prepares a command for a service that runs.
func (k *services) commandIn(s *service, asked agentproto.Command) (cmd *command, err error) {
	d, err := k.agent.currentDefaults()
	if err != nil {
		return nil, err
	}
	if s.Root == "" {
		return serviceCommand(s.Service, d.env, asked)
	}
	// A service that is restarted meanwhile has another process, and its old ID may be a stranger's.
	within := func(work func() error) error {
		now, _ := k.statuses()
		if now[s].pid == 0 {
			return problem.New(problem.Conflict, "the service %s does not run: it is %s", s.Name, now[s].state).
				Next("`sbx logs NAME --service %[1]s` may say why, and `sbx service start NAME %[1]s` starts it", s.Name)
		}
		return container.Enter(now[s].pid, work)
	}
	err = within(func() error {
		cmd, err = serviceCommand(s.Service, d.networkEnv, asked)
		return err
	})
	if err != nil {
		return nil, err
	}
	cmd.within = within
	return cmd, nil
}

// becomeService is [modeService]. It returns only if it fails, or is the service's init.
func becomeService(file string) (code int) {
	syscall.CloseOnExec(reportFD)
	report := os.NewFile(reportFD, "report")
	s, cmd, err := enterService(file)
	if err == nil && s.Init {
		if code, err = serveAsInit(cmd, report); err == nil {
			return code
		}
	} else if err == nil {
		err = cmd.exec()
	}
	fmt.Fprint(report, err)
	return 1
}

func enterService(file string) (s agentproto.Service, cmd *command, err error) {
	var l launch
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &l)
	}
	if s = l.Service; err != nil {
		return s, nil, err
	}
	err = container.Pivot(s.Root, s.Mounts, func() (err error) {
		for name, data := range l.Files {
			err = errors.Join(err, updateFile(name, data, 0o644))
		}
		if agentproto.CertsDigest(l.Certs) != installedCertsDigest("/") {
			err = errors.Join(err, mergeCerts("/", l.Certs))
		}
		return err
	})
	if err == nil {
		err = errors.Join(syscall.Sethostname([]byte(s.Hostname)), container.MakeMissing(cmp.Or(s.Workdir, "/"), true))
	}
	if err == nil {
		cmd, err = serviceCommand(s, l.Env, agentproto.Command{Argv: s.Argv})
	}
	if err != nil {
		return s, nil, err
	}
	if s.TTY && cmd.env.get("TERM") == "" {
		cmd.env.set("TERM=xterm")
	}
	// Images link their logs to /dev/stdout, and opening that is subject to the pipe's owner.
	for fd := range 3 {
		_ = syscall.Fchown(fd, int(cmd.user.uid), int(cmd.user.gid))
	}
	return s, cmd, nil
}

// exec replaces the calling process with the command.
func (c *command) exec() error {
	var groups []int
	for _, group := range c.user.groups {
		groups = append(groups, int(group))
	}
	err := errors.Join(os.Chdir(c.dir), syscall.Setgroups(groups), syscall.Setgid(int(c.user.gid)), syscall.Setuid(int(c.user.uid)))
	if err != nil {
		return fmt.Errorf("become %s in %s: %w", c.user.name, c.dir, err)
	}
	err = syscall.ENOENT
	for _, file := range c.candidates() {
		err = syscall.Exec(file, c.argv, c.env)
	}
	return c.cannotRun(err)
}

func (c *command) cannotRun(cause error) error { return fmt.Errorf("run %.200q: %w", c.program, cause) }

func serveAsInit(cmd *command, report io.Closer) (code int, err error) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	program, err := cmd.fork(newReaper(), [3]int{0, 1, 2})
	if err != nil {
		return 0, cmd.cannotRun(err)
	}
	report.Close()
	for {
		select {
		case sig := <-signals:
			_ = syscall.Kill(program.pid, sig.(syscall.Signal))
		case <-program.exited:
			return shellCode(program.status), nil
		}
	}
}
