package image

import (
	"slices"
	"strconv"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

// The labels that hold a [Start]. As labels they pass through FROM, and a Dockerfile can set them.
const (
	StartLabel = "sbx.start"
	ReadyLabel = "sbx.ready"
	PortsLabel = "sbx.ports"
)

const (
	maxCommandBytes = 64 * units.KiB
	maxPorts        = 64
)

// A Start is what a template runs before it is captured, and how to tell that it is ready.
type Start struct {
	// Command and Ready are for a shell.
	Command, Ready string
	// Ports must all be listened on.
	Ports []int
}

// IsZero reports whether there is nothing to run or to wait for.
func (s Start) IsZero() bool { return s.Command == "" && s.Ready == "" && len(s.Ports) == 0 }

// StartOf reads an image's labels.
func StartOf(labels map[string]string) (Start, error) {
	s := Start{Command: strings.TrimSpace(labels[StartLabel]), Ready: strings.TrimSpace(labels[ReadyLabel])}
	for _, word := range strings.Fields(strings.ReplaceAll(labels[PortsLabel], ",", " ")) {
		port, err := strconv.ParseUint(word, 10, 16)
		if err != nil || port == 0 {
			return s, problem.New(problem.Invalid, "%.40q is not a port that a template can listen on", word).
				Next("give --port, or the label %s, numbers from 1 to 65535", PortsLabel)
		}
		if !slices.Contains(s.Ports, int(port)) {
			s.Ports = append(s.Ports, int(port))
		}
		if len(s.Ports) > maxPorts {
			return s, problem.New(problem.Invalid, "a template can have only %d ports", maxPorts).Next("name those that must listen before it is ready")
		}
	}
	for _, command := range []string{s.Command, s.Ready} {
		if strings.ContainsRune(command, 0) || int64(len(command)) > maxCommandBytes {
			return s, problem.New(problem.Invalid, "the template's command %.60q cannot be run", command).
				Next("give a shell command of up to %s, or put it in a script", units.FormatSize(maxCommandBytes))
		}
	}
	return s, nil
}

// Labels gives those that lay s over an image's own. A new command brings its own
// readiness and ports, even if it has none, since those of the old one would never be met.
func (s Start) Labels() map[string]string {
	var ports []string
	for _, port := range s.Ports {
		ports = append(ports, strconv.Itoa(port))
	}
	labels := map[string]string{}
	for name, value := range map[string]string{StartLabel: s.Command, ReadyLabel: s.Ready, PortsLabel: strings.Join(ports, ",")} {
		if value != "" || s.Command != "" {
			labels[name] = value
		}
	}
	return labels
}
