package build

import (
	"cmp"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"sbx/templates/internal/dockerfile"
	"sbx/templates/internal/stored"
)

// describeProcess carries out the instructions that say how a container is started.
func (s *stage) describeProcess(in dockerfile.Instruction) error {
	p := *cmp.Or(s.meta.Process, &stored.Process{}) // the parent stage keeps its own
	switch c := in.Command.(type) {
	case *instructions.CmdCommand:
		p.Cmd, s.hasCmd = s.argv(c.ShellDependantCmdLine), true
	case *instructions.EntrypointCommand:
		// The arguments that were inherited are another program's.
		if p.Entrypoint = s.argv(c.ShellDependantCmdLine); !s.hasCmd {
			p.Cmd = nil
		}
	case *instructions.StopSignalCommand:
		p.StopSignal = c.Signal
	case *instructions.HealthCheckCommand:
		h := c.Health
		p.HealthCheck = &stored.HealthCheck{Test: h.Test, Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, StartInterval: h.StartInterval, Retries: h.Retries}
	case *instructions.ExposeCommand:
		for _, word := range c.Ports {
			ports, err := in.Word(word, s.vars())
			if err != nil {
				return err
			}
			for port := range strings.FieldsSeq(ports) {
				p.Expose(port)
			}
		}
	default:
		return nil
	}
	s.meta.Process = &p
	return nil
}

func (s *stage) argv(c instructions.ShellDependantCmdLine) []string {
	if !c.PrependShell {
		return c.CmdLine
	}
	return s.inShell(strings.Join(c.CmdLine, " "))
}

func (s *stage) inShell(script string) []string {
	if len(s.meta.Shell) == 0 {
		return []string{"/bin/sh", "-c", script}
	}
	return append(slices.Clone(s.meta.Shell), script)
}
