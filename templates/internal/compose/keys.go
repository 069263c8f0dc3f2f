package compose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/template"
	"go.yaml.in/yaml/v3"
)

// keys are those of a mapping, or of each mapping in a list, that sbx honours. A nil value is taken whole.
type keys map[string]keys

// anyName stands for the names that the user chooses.
const anyName = "*"

func allOf(names string, more keys) keys {
	k := keys{}
	for name := range strings.FieldsSeq(names) {
		k[name] = nil
	}
	maps.Copy(k, more)
	return k
}

func honouredKeys() keys {
	file := keys{anyName: allOf("file content environment name", nil)}
	service := allOf(`image command entrypoint environment user working_dir init stdin_open tty tmpfs
		hostname container_name links extra_hosts network_mode expose healthcheck restart scale stop_signal stop_grace_period
		profiles extends secrets configs`, keys{
		"build":      allOf("context dockerfile dockerfile_inline args target", nil),
		"env_file":   allOf("path required format", nil),
		"depends_on": {anyName: allOf("condition required restart", nil)},
		"ports":      allOf("target published protocol host_ip name mode app_protocol", nil),
		"networks":   {anyName: allOf("aliases", nil)},
		"volumes": allOf("type source target read_only consistency", keys{
			"bind": allOf("create_host_path selinux", nil), "volume": allOf("nocopy subpath", nil), "tmpfs": allOf("mode", nil),
		}),
		"deploy":  allOf("replicas", keys{"restart_policy": allOf("condition max_attempts", nil)}),
		"develop": {"watch": allOf("path action target ignore initial_sync", nil)},
	})
	return allOf("name", keys{
		"include":  allOf("path project_directory env_file", nil),
		"services": {anyName: service}, "volumes": {anyName: allOf("name", nil)}, "networks": {anyName: allOf("name", nil)},
		"secrets": file, "configs": file,
	})
}

// needless reports whether a key asks for nothing that a workspace lacks.
func needless(key string, value *yaml.Node) bool {
	return strings.HasPrefix(key, "x-") || key == "version" || key == "attach" || value.Tag == "!!null" || value.Tag == "!reset" ||
		value.Value == "false" && key != "oom_kill_disable" || key == "driver" && (value.Value == "local" || value.Value == "bridge")
}

func whyNot(key string) string {
	switch key {
	case "privileged", "cap_add", "cap_drop", "security_opt", "devices":
		return "root in a service has all that root in the workspace has"
	case "mem_limit", "memswap_limit", "mem_reservation", "cpus", "cpu_shares", "cpuset", "pids_limit", "resources", "shm_size":
		return "the services share the workspace's --cpus and --memory"
	case "internal", "ipam", "ipv4_address", "ipv6_address":
		return "the services share one network, under the workspace's egress policy"
	case "external":
		return "a workspace has only what it makes itself"
	case "labels":
		return "there is no Docker to read them"
	case "logging":
		return "`sbx logs --service` has the output"
	}
	return ""
}

// sift takes out of n the keys that sbx does not honour, with a warning for each, and notes where the others stand.
func (m *mirror) sift(title, at, service string, n *yaml.Node, honoured keys) {
	if honoured == nil || n.Kind == yaml.ScalarNode {
		m.noteUnset(title, service, n)
		return
	}
	if n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			m.sift(title, at, service, item, honoured)
		}
		return
	}
	var kept []*yaml.Node
	for key, value := range entries(n) {
		name, owner := strings.TrimPrefix(at+"."+key.Value, "."), service
		if at == "services" {
			owner = key.Value
		}
		below, known := honoured[key.Value]
		if each, named := honoured[anyName]; named {
			below, known = each, true
		}
		switch why := whyNot(key.Value); {
		case known:
			kept, m.places[name] = append(kept, key, value), append(m.places[name], place{title, key.Line, value})
			m.sift(title, name, owner, value, below)
		case needless(key.Value, value):
		case why != "":
			m.warn(owner, "", "%s, line %d: %.200s is not honoured: %s", title, key.Line, name, why)
		default:
			m.warn(owner, "", "%s, line %d: %.200s is not honoured", title, key.Line, name)
		}
	}
	n.Content = kept
}

func (m *mirror) warn(service, variable, format string, args ...any) {
	m.warnings = append(m.warnings, warning{service, variable, fmt.Sprintf(format, args...)})
}

// noteUnset warns of the variables that are blank for want of a value or a default.
func (m *mirror) noteUnset(title, service string, n *yaml.Node) {
	for _, child := range n.Content {
		m.noteUnset(title, service, child)
	}
	if !strings.Contains(n.Value, "$") {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(template.ExtractVariables(map[string]any{"": n.Value}, nil))) {
		hasDefault := slices.ContainsFunc([]string{":", "-", "+", "?"}, func(sign string) bool { return strings.Contains(n.Value, "${"+name+sign) })
		if _, set := m.env[name]; !set && !hasDefault && name != "COMPOSE_PROJECT_NAME" {
			m.warn(service, name, "%s, line %d: %.80s is not set, so it is blank; --env sets it, and --trust takes this shell's", title, n.Line, name)
		}
	}
}
