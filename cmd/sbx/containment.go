package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/internal/config"
	"sbx/internal/problem"
	"sbx/internal/units"
	"sbx/pkg/api"
)

func (a *app) containmentCommands() []*cobra.Command {
	return []*cobra.Command{a.audit()}
}

// registerContainment adds the flags of create that hold a workspace in.
func registerContainment(flags *pflag.FlagSet) {
	flags.String("audit-keep", "", "keep its audit log for this `duration` after it is removed, or forever (default 30d)")
}

// containmentFrom reads those flags. Standing settings fill in for them,
// unless the workspace has a snapshot to inherit from.
func containmentFrom(flags *pflag.FlagSet, settings config.Config, inherits bool) (c api.Containment, err error) {
	value, source := flags.Lookup("audit-keep").Value.String(), "--audit-keep"
	if !flags.Changed("audit-keep") && !inherits {
		value, source = settings.Lookup("audit-keep")
	}
	if value != "" {
		if c.AuditKeepMS, err = parseKeep(value); err != nil {
			return c, fmt.Errorf("%s: %w", source, err)
		}
	}
	return c, nil
}

func parseKeep(text string) (milliseconds int64, err error) {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "forever":
		return units.MaxDuration.Milliseconds(), nil
	case "off", "never", "none":
		return 0, problem.New(problem.Invalid, "%q could mean no limit or no log", text).Next("write forever, 0, or a duration such as 7d")
	}
	period, err := units.ParseDuration(text)
	return max(period, time.Millisecond).Milliseconds(), err
}
