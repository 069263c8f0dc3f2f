package devcontainer

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sbx/internal/base/envvar"
	"sbx/internal/base/units"
	"sbx/internal/state/hook"
	"sbx/pkg/driver"
)

const (
	maxPorts = 256
	// maxParallel bounds the commands of one hook.
	maxParallel = 64
)

// lifecycle names the hooks that run in the guest, in their order.
func lifecycle() []string {
	return []string{"onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand", "postAttachCommand"}
}

// settings are the properties that the image's label, the features and the
// file may all give. Reading them in that order merges them as specified.
type settings struct {
	config *Config

	containerUser, remoteUser string
	shellFlags                string
	containerEnv              map[string]string
	// A nil value unsets the variable.
	remoteEnv map[string]*string
	envFiles  []envFile
	// serviceEnv is what a Compose file gives the service that is the workspace.
	serviceEnv []string

	ports        []int
	servicePorts []servicePort
	needs        driver.Shape
	mounts       []mount
	hooks        map[string][]hook.Hook
	entrypoints  []hook.Hook
}

// A servicePort is a "SERVICE:PORT" of forwardPorts.
type servicePort struct {
	at      *node
	service string
	number  uint16
}

func (c *Config) newSettings() *settings {
	return &settings{
		config: c, shellFlags: "-lic",
		containerEnv: map[string]string{}, remoteEnv: map[string]*string{}, hooks: map[string][]hook.Hook{},
	}
}

// readFile adds what the devcontainer.json itself says.
func (s *settings) readFile() {
	root := s.config.doc.root
	s.readShared(root, "")
	s.readUsers(root)
	s.readEnvironment(root)
	s.readRunArgs(root.get("runArgs"))
	for _, n := range root.get("appPort").oneOrMore() {
		s.addPublished(n, n.scalar())
	}
}

// readShared reads what a feature may say too. owner is empty for the file itself.
func (s *settings) readShared(root *node, owner string) {
	of := ""
	if owner != "" {
		of = " of " + owner
	}
	for _, name := range lifecycle() {
		if h := readHook(root.get(name), name+of); len(h.Commands) > 0 {
			s.hooks[name] = append(s.hooks[name], h)
		}
	}
	if n := root.get("postAttachCommand"); !n.empty() {
		n.warn("runs after each boot, and not at each connection")
	}
	if script := root.get("entrypoint"); owner != "" && script.text() != "" {
		s.entrypoints = append(s.entrypoints, hook.Hook{Name: "the entrypoint" + of, Commands: []hook.Command{{Argv: hook.Shell(script.text())}}})
	}
	for _, n := range root.get("mounts").oneOrMore() {
		s.addMount(n, readMount(n))
	}
}

func (s *settings) readUsers(root *node) {
	s.containerUser = cmp.Or(root.get("containerUser").scalar(), s.containerUser)
	s.remoteUser = cmp.Or(root.get("remoteUser").scalar(), s.remoteUser)
}

func (s *settings) readEnvironment(root *node) {
	maps.Copy(s.containerEnv, readEnv(root.get("containerEnv")))
	readEnv(root.get("remoteEnv"))
	for _, n := range root.get("remoteEnv").members() {
		if s.remoteEnv[n.key] = nil; !n.absent() {
			s.remoteEnv[n.key] = new(n.scalar())
		}
	}
	if n := root.get("userEnvProbe"); !n.absent() {
		flags, known := map[string]string{"none": "", "loginShell": "-lc", "interactiveShell": "-ic", "loginInteractiveShell": "-lic"}[n.text()]
		if s.shellFlags = flags; !known {
			n.fail("must be none, loginShell, interactiveShell or loginInteractiveShell")
		}
	}
	for _, n := range root.get("forwardPorts").oneOrMore() {
		host, port, named := strings.Cut(n.scalar(), ":")
		if !named {
			s.addPort(n, host)
		} else if host == "localhost" || host == "127.0.0.1" {
			s.addPort(n, port)
		} else if number, err := strconv.ParseUint(port, 10, 16); err == nil && number > 0 && len(s.config.compose.Paths) > 0 && len(s.servicePorts) < maxPorts {
			s.servicePorts = append(s.servicePorts, servicePort{n, host, uint16(number)})
		} else {
			n.warn("is not honoured: %.80q is another container", host)
		}
	}
	s.readNeeds(root.get("hostRequirements"))
}

func readEnv(n *node) map[string]string {
	env := n.textMap()
	if err := envvar.Check(env); err != nil {
		n.fail("cannot be used: %.300v", err)
	}
	return env
}

func (s *settings) addPort(n *node, text string) {
	port, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	switch {
	case err != nil || port == 0:
		n.fail("must be a port from 1 to 65535")
	case slices.Contains(s.ports, int(port)):
	case len(s.ports) == maxPorts:
		n.fail("is past the limit of %d ports", maxPorts)
	default:
		s.ports = append(s.ports, int(port))
	}
}

// addPublished takes Docker's [[ADDRESS:]HOST:]PORT[/PROTOCOL].
func (s *settings) addPublished(n *node, text string) {
	parts := strings.Split(strings.TrimSuffix(text, "/tcp"), ":")
	port := parts[len(parts)-1]
	if strings.ContainsAny(port, "/-") {
		n.warn("is not honoured: only single TCP ports are forwarded")
		return
	}
	if len(parts) > 1 && parts[len(parts)-2] != port {
		n.warn("is forwarded under the workspace's own number, %.10s", port)
	}
	s.addPort(n, port)
}

func (s *settings) readNeeds(section *node) {
	for _, n := range section.members() {
		switch {
		case n.empty():
		case n.key == "cpus":
			cpus, err := strconv.ParseUint(n.scalar(), 10, 16)
			if err != nil {
				n.fail("must be a whole number")
			}
			s.needs.CPUs = max(s.needs.CPUs, int(cpus))
		case n.key == "memory":
			s.needs.MemoryBytes = max(s.needs.MemoryBytes, readSize(n))
		case n.key == "storage":
			s.needs.DiskBytes = max(s.needs.DiskBytes, readSize(n))
		case n.key != "gpu":
			n.warn("is not a known property")
		case n.value != "optional":
			n.warn("is not honoured: workspaces have no GPU")
		}
	}
}

func readSize(n *node) int64 {
	// The specification's schema has a bare number count bytes. One that small means some other unit.
	if bytes, err := strconv.ParseInt(n.scalar(), 10, 64); err == nil && bytes >= units.MiB {
		return bytes
	}
	size, err := units.ParseSize(n.scalar())
	if err != nil {
		n.fail("must be a size such as \"4gb\"")
	}
	return size
}

// readHook takes a string for a shell, an array for none, or an object of either to run at once.
func readHook(n *node, name string) hook.Hook {
	h := hook.Hook{Name: name}
	add := func(n *node, name, forms string) {
		switch {
		case is[array](n) && !n.empty():
			h.Commands = append(h.Commands, hook.Command{Name: name, Argv: n.texts()})
		case is[string](n) && strings.TrimSpace(n.text()) != "":
			h.Commands = append(h.Commands, hook.Command{Name: name, Argv: hook.Shell(n.text())})
		case !n.absent() && !is[array](n) && !is[string](n):
			n.fail("must be %s", forms)
		}
	}
	if !is[object](n) {
		add(n, "", "a string, an array or an object")
		return h
	}
	for _, member := range n.members() {
		add(member, member.key, "a string or an array")
	}
	if len(h.Commands) > maxParallel {
		n.fail("has more than %d commands", maxParallel)
	}
	return h
}
