package daemon

import (
	"strconv"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
)

// e2bDefaults reads the settings that apply to sandboxes. The command line applies them to other workspaces.
func e2bDefaults(settings config.Config) (req api.CreateRequest, _ error) {
	for key, parse := range map[string]func(string) error{
		"driver":    func(text string) error { req.Driver = text; return nil },
		"isolation": func(text string) error { req.Isolation = text; return nil },
		"cpus":      func(text string) (err error) { req.CPUs, err = strconv.Atoi(text); return err },
		"memory":    func(text string) (err error) { req.MemoryBytes, err = units.ParseSize(text); return err },
		"disk":      func(text string) (err error) { req.DiskBytes, err = units.ParseSize(text); return err },
		"egress": func(text string) error {
			req.Egress.Mode = api.EgressMode(text)
			_, err := netpolicy.Parse(req.Egress)
			return err
		},
	} {
		if text, source := settings.Lookup(key); text != "" {
			if err := parse(text); err != nil {
				return req, problem.New(problem.Invalid, "%s: %w", source, err).Next("mend it, and run `sbx daemon stop`")
			}
		}
	}
	return req, nil
}
