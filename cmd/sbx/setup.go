package main

import (
	"os"
	"strconv"

	"github.com/spf13/pflag"

	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// setupOptions are the flags that say how a new workspace is made ready.
type setupOptions struct{ api.Setup }

func (o *setupOptions) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&o.OnStart, "on-start", nil, "run this shell `command` now and after each boot from disk")
	flags.StringVar(&o.Devcontainer, "devcontainer", "", "use the devcontainer.json at this `path` in the repository")
	flags.BoolVar(&o.Trust, "trust", false, "let devcontainer.json run commands on this host, and read its files and variables")
	flags.BoolVar(&o.Fresh, "fresh", false, "run the set-up again instead of restoring it")
}

// request sends this command's environment along, because the daemon's is that
// of whichever command started it.
func (o *setupOptions) request() api.Setup {
	setup := o.Setup
	if setup.Trust {
		setup.LocalEnv = localEnv()
	}
	return setup
}

func localEnv() map[string]string { return envvar.Map(os.Environ()) }

// askedForwardings are those of a workspace's devcontainer.json.
func askedForwardings(w api.Workspace) ([]forwarding, error) {
	if len(w.ForwardPorts) == 0 {
		return nil, problem.New(problem.Invalid, "PORT is missing, and %s has no forwardPorts", w.Name).Next("name a port: sbx forward %s 3000", w.Name)
	}
	var ports []string
	for _, port := range w.ForwardPorts {
		ports = append(ports, strconv.Itoa(port))
	}
	return parseForwardings(ports)
}
