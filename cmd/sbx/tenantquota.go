package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"sbx/internal/base/units"
	"sbx/internal/state/quota"
	"sbx/pkg/api"
)

// quotaFlags are those that `sbx tenant create` and `sbx tenant set` share.
type quotaFlags struct{ flags *pflag.FlagSet }

func (f *quotaFlags) register(to *pflag.FlagSet) {
	f.flags = pflag.NewFlagSet("quota", pflag.ContinueOnError)
	f.flags.String("max-workspaces", "", "let it have this `number` of workspaces, running or not, or off")
	f.flags.String("max-cpus", "", "let its running workspaces have this `number` of CPUs in all, or off")
	f.flags.String("max-memory", "", "let its running workspaces have this `size` of memory in all, or off")
	f.flags.String("max-disk", "", "let it have this `size` of disk in all, or off")
	registerEgress(f.flags)
	for name, usage := range map[string]string{
		"egress":          "the widest `mode` of its workspaces' networks: open, public, allow or none",
		"allow":           "let its workspaces reach at most such a `HOST[:PORT]`: a name, *.NAME, an address or a CIDR",
		"deny":            "never let its workspaces reach such a `HOST[:PORT]`",
		"host-port":       "let it open this `port` of the host's loopback to its workspaces",
		"bandwidth":       "limit each workspace's traffic to this `rate` each way, or off",
		"max-connections": "limit each workspace to this `number` of open connections",
	} {
		f.flags.Lookup(name).Usage = usage
	}
	f.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "secret" {
			to.AddFlag(flag)
		}
	})
}

func (f *quotaFlags) given() (some bool) {
	f.flags.VisitAll(func(flag *pflag.Flag) { some = some || flag.Changed })
	return some
}

// apply replaces the parts of q that have a flag.
func (f *quotaFlags) apply(q *api.Quota) (err error) {
	before := q.Max
	q.Max = quota.Each(func(kind quota.Kind) int64 {
		limit := kind.Of(before)
		err = cmp.Or(err, readSetting(f.flags, strings.TrimPrefix(kind.Flag(), "--"), noSettings, func(text string) (err error) {
			limit, err = parseLimit(kind, text)
			return err
		}))
		return limit
	})
	change, badChange := changeFrom(f.flags, noSettings)
	if err := cmp.Or(err, badChange); err != nil {
		return err
	}
	e := &q.Egress
	switch {
	case change.Allow != nil:
		e.Mode, e.Allow = cmp.Or(change.Mode, api.EgressAllow), change.Allow
	case change.Mode != "" && change.Mode != api.EgressAllow:
		e.Mode, e.Allow = change.Mode, nil
	case change.Mode != "":
		e.Mode = change.Mode
	}
	if change.Deny != nil {
		e.Deny = change.Deny
	}
	if change.HostPorts != nil {
		e.HostPorts = change.HostPorts
	}
	if f.flags.Changed("bandwidth") {
		e.BandwidthBytes = change.BandwidthBytes
	}
	e.MaxConnections = cmp.Or(change.MaxConnections, e.MaxConnections)
	return quota.Check(*q)
}

// parseLimit refuses 0, which people would take to allow nothing and which the API takes to allow everything.
func parseLimit(kind quota.Kind, text string) (limit int64, err error) {
	switch word := strings.ToLower(strings.TrimSpace(text)); {
	case word == "off" || word == "unlimited":
		return 0, nil
	case kind == quota.Memory || kind == quota.Disk:
		return parseRoom(text)
	}
	count, err := parseCount(text)
	return int64(count), err
}

func ceilingMode(e api.Egress) string {
	if e.Mode == "" && len(e.Allow) > 0 {
		return string(api.EgressAllow)
	}
	return string(cmp.Or(e.Mode, api.EgressOpen))
}

func tenantRows(t api.Tenant) [][]string {
	e := t.Quota.Egress
	rows := [][]string{{"name", t.Name}, {"age", age(t.CreatedAt)}}
	for _, kind := range quota.Kinds() {
		rows = append(rows, []string{strings.TrimPrefix(kind.Flag(), "--max-"), share(t, kind, " of ")})
	}
	rows = append(rows, []string{"egress", ceilingMode(e)}, []string{"allow", strings.Join(e.Allow, " ")}, []string{"deny", strings.Join(e.Deny, " ")},
		[]string{"host ports", strings.Trim(fmt.Sprint(e.HostPorts), "[]")})
	if e.BandwidthBytes > 0 {
		rows = append(rows, []string{"bandwidth", units.FormatSize(e.BandwidthBytes) + "/s"})
	}
	if e.MaxConnections > 0 {
		rows = append(rows, []string{"connections", strconv.Itoa(e.MaxConnections)})
	}
	return slices.DeleteFunc(append(rows, []string{"problem", t.Problem}), func(row []string) bool { return row[1] == "" })
}
