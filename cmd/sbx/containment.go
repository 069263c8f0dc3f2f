package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/netpolicy"
	"sbx/internal/state/secrets"
	"sbx/pkg/api"
)

func (a *app) containmentCommands() []*cobra.Command {
	return []*cobra.Command{a.egress(), a.secret(), a.resize(), a.audit()}
}

// containmentRows are for `sbx info`.
func containmentRows(w api.Workspace) [][]string {
	rows := [][]string{{"egress", string(w.Egress)}}
	if next := w.NextSize; next != nil {
		rows = append(rows, []string{"next boot", fmt.Sprintf("%d cpus, %s of memory, %s of disk", next.CPUs, units.FormatSize(next.MemoryBytes), units.FormatSize(next.DiskBytes))})
	}
	return rows
}

// registerContainment adds the flags of create that hold a workspace in.
func registerContainment(flags *pflag.FlagSet) {
	registerEgress(flags)
	flags.Lookup("egress").Usage += " (default open)"
	flags.Lookup("max-connections").Usage += " (default 1024)"
	flags.String("audit-keep", "", "keep its audit log for this `duration` after it is removed, or forever (default 30d)")
}

// registerEgress adds those that `sbx egress` shares with create.
func registerEgress(flags *pflag.FlagSet) {
	flags.String("egress", "", "the `mode` of its network: open, public, allow or none")
	flags.StringArray("allow", nil, "let it reach only such a `HOST[:PORT]`: a name, *.NAME, an address or a CIDR")
	flags.StringArray("deny", nil, "never let it reach such a `HOST[:PORT]`")
	flags.StringArray("host-port", nil, "open this `port` of the host's loopback, as "+netpolicy.HostName)
	flags.StringArray("secret", nil, "put the secret into its HTTPS requests to a host, given as `NAME@HOST`")
	flags.String("bandwidth", "", "limit its traffic to this `rate` each way, such as 10M (bytes a second) or 100mbit, or off")
	flags.String("max-connections", "", "limit it to this `number` of open connections")
}

// containmentFrom reads the flags of create. Standing settings fill in for
// them, unless the workspace has a snapshot to inherit from.
func containmentFrom(flags *pflag.FlagSet, settings config.Config, inherits bool) (c api.Containment, err error) {
	standing := func(key string) (value, source string) {
		if inherits || key == "egress" && flags.Changed("allow") {
			return "", ""
		}
		return settings.Lookup(key)
	}
	change, err := changeFrom(flags, standing)
	if err != nil {
		return c, err
	}
	c.Egress, c.Secrets = change.Egress, change.Secrets
	return c, readSetting(flags, "audit-keep", standing, func(value string) (err error) {
		c.AuditKeepMS, err = parseKeep(value)
		return err
	})
}

// readSetting passes a flag's value, or else a standing one, to parse.
func readSetting(flags *pflag.FlagSet, key string, standing func(string) (value, source string), parse func(string) error) error {
	value, source := flags.Lookup(key).Value.String(), "--"+key
	if !flags.Changed(key) {
		if value, source = standing(key); value == "" {
			return nil
		}
	}
	if err := parse(value); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func noSettings(string) (value, source string) { return "", "" }

func changeFrom(flags *pflag.FlagSet, standing func(string) (value, source string)) (c api.EgressChange, err error) {
	for key, parse := range map[string]func(string) error{
		"egress": func(value string) error {
			// An unset shell variable must not come to mean open.
			if c.Mode = api.EgressMode(strings.ToLower(strings.TrimSpace(value))); c.Mode == "" {
				return problem.New(problem.Invalid, "the mode is empty").Next("choose open, public, allow or none")
			}
			_, err := netpolicy.Parse(api.Egress{Mode: c.Mode})
			return err
		},
		"bandwidth": func(value string) (err error) {
			c.BandwidthBytes, err = parseBandwidth(value)
			c.LiftBandwidth = c.BandwidthBytes == 0
			return err
		},
		"max-connections": func(value string) (err error) {
			c.MaxConnections, err = parseCount(value)
			return err
		},
	} {
		if err := readSetting(flags, key, standing, parse); err != nil {
			return c, err
		}
	}
	c.Allow, c.Deny = listFlag(flags, "allow"), listFlag(flags, "deny")
	for _, text := range listFlag(flags, "host-port") {
		port, err := netpolicy.ParsePort(text)
		if err != nil {
			return c, fmt.Errorf("--host-port: %w", err)
		}
		c.HostPorts = append(c.HostPorts, port)
	}
	if c.Secrets, err = parseSecrets(flagValues(flags, "secret")); err != nil {
		return c, fmt.Errorf("--secret: %w", err)
	}
	return c, nil
}

// flagValues keeps a lone empty value, which GetStringArray drops.
func flagValues(flags *pflag.FlagSet, name string) []string {
	return flags.Lookup(name).Value.(pflag.SliceValue).GetSlice()
}

func listFlag(flags *pflag.FlagSet, name string) (entries []string) {
	for _, value := range flagValues(flags, name) {
		entries = append(entries, splitList(value)...)
	}
	return entries
}

// splitList takes commas and spaces. A list with no entry gives an empty one, to be refused.
func splitList(text string) []string {
	if entries := strings.Fields(strings.ReplaceAll(text, ",", " ")); len(entries) > 0 {
		return entries
	}
	return []string{""}
}

// parseSecrets reads the values here, because the daemon has another environment.
func parseSecrets(grants []string) (list []api.Secret, err error) {
	for _, grant := range grants {
		name, hosts, found := strings.Cut(grant, "@")
		if !found {
			return nil, problem.New(problem.Invalid, "a secret needs the host that it may be sent to").Next("write NAME@HOST, like API_TOKEN@api.example.com")
		}
		if err := secrets.CheckName(name); err != nil {
			return nil, err
		}
		at := slices.IndexFunc(list, func(s api.Secret) bool { return s.Name == name })
		if at < 0 {
			at, list = len(list), append(list, api.Secret{Name: name, Value: os.Getenv(name)})
		}
		list[at].Hosts = append(list[at].Hosts, splitList(hosts)...)
	}
	return list, nil
}

// parseBandwidth gives bytes a second, or 0 for no limit. Bits come in thousands, as networks count them.
func parseBandwidth(text string) (int64, error) {
	rate := strings.ToLower(strings.TrimSpace(text))
	if rate == "off" || rate == "unlimited" {
		return 0, nil
	}
	bad := problem.New(problem.Invalid, "%q is not a rate", text).Next("write bytes a second like 10M, bits like 100mbit, or off")
	rate = strings.TrimSuffix(rate, "/s")
	if strings.HasSuffix(text, "Bps") {
		rate = strings.TrimSuffix(rate, "ps")
	}
	number, bits := rate, false
	for _, suffix := range []string{"bits", "bit", "bps"} {
		if !bits {
			number, bits = strings.CutSuffix(rate, suffix)
		}
	}
	size, err := units.ParseSize(number)
	if err != nil || size == 0 {
		return 0, bad
	}
	if bits {
		steps := strings.IndexByte("kmgt", number[len(number)-1]) + 1
		value := float64(size) / 8
		for range steps {
			value *= 1000.0 / 1024
		}
		size = max(int64(value), 1)
	}
	return size, nil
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
