package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

// defaults are how commands run, as of the last hello.
type defaults struct {
	user, workdir string
	env           []string
	// These are for the services too.
	networkEnv   []string
	networkFiles []agentproto.File
}

func (a *agent) currentDefaults() (*defaults, error) {
	if a.stopping.Load() {
		return nil, problem.New(problem.Conflict, "the workspace is shutting down").Next("try again once `sbx ls` shows it as stopped")
	}
	d := a.defaults.Load()
	if d == nil {
		return nil, problem.New(problem.Conflict, "the workspace is still starting").Next("try again in a moment")
	}
	return d, nil
}

// hello turns failures into warnings, because one must get into a broken guest
// to mend it.
func (a *agent) hello(from *connection, g agentproto.Greeting) agentproto.Acknowledgement {
	ack := agentproto.Acknowledgement{Welcome: agentproto.Welcome{Version: agentproto.Version}}
	warn := func(err error) {
		if err != nil {
			ack.Warnings = append(ack.Warnings, err.Error())
		}
	}
	if a.machine != nil {
		warn(a.machine.SetClock(g.Time))
		warn(a.machine.Reseed(g.Entropy))
	}
	a.dropOlderThan(from)

	a.helloMu.Lock()
	defer a.helloMu.Unlock()
	if g.Hostname != "" {
		if err := syscall.Sethostname([]byte(g.Hostname)); err != nil {
			warn(fmt.Errorf("set the hostname: %w", err))
		}
		warn(updateFile("/etc/hostname", []byte(g.Hostname+"\n"), 0o644))
	}
	if g.MachineID != "" {
		warn(updateFile("/etc/machine-id", []byte(g.MachineID+"\n"), 0o444))
	}
	for _, file := range g.Files {
		warn(updateFile(file.Path, file.Data, cmp.Or(file.Mode.Perm(), 0o644)))
	}
	var otherHosts []string
	if len(g.Services) > 0 {
		a.services.CompareAndSwap(nil, newServices(a, g.Services))
		otherHosts = a.services.Load().hostsOf(nil)
	}
	if g.Hostname != "" {
		warn(updateHosts(g.Hostname, otherHosts))
	}
	warn(a.mountVolumes(g.Mounts, g.User))
	ack.WantCerts = g.CertsDigest != installedCertsDigest("/")
	d := &defaults{user: g.User, workdir: g.Workdir, env: g.RawEnv.Strings(), networkEnv: g.NetworkEnv, networkFiles: g.Files}
	warn(d.updateEnviron())
	a.defaults.Store(d)
	return ack
}

func updateHosts(hostname string, others []string) error {
	const path = "/etc/hosts"
	old, err := readFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return updateFile(path, []byte(withHostname(string(old), hostname, others...)), 0o644)
}

// withHostname replaces the agent's own lines of a hosts file, and keeps the
// user's.
func withHostname(hosts, hostname string, others ...string) string {
	const mark = " # set by sbx"
	var out strings.Builder
	hasLocalhost := false
	for line := range strings.Lines(hosts) {
		if strings.HasSuffix(strings.TrimSpace(line), mark) {
			continue
		}
		entry, _, _ := strings.Cut(line, "#")
		hasLocalhost = hasLocalhost || slices.Contains(strings.Fields(entry), "localhost")
		out.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	if !hasLocalhost {
		out.WriteString("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	}
	// A service wins over a workspace of the same name.
	for _, line := range others {
		out.WriteString(line + mark + "\n")
	}
	return out.String() + "127.0.1.1\t" + hostname + mark + "\n"
}
