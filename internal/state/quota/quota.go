// Package quota is the record of the most that a state directory may have.
// Its daemon holds workspaces to the amounts, and its supervisors to the egress ceiling.
package quota

import (
	"errors"
	"fmt"
	"io/fs"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/layout"
	"sbx/internal/state/netpolicy"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

const (
	format = 1

	// No sum of amounts up to these overflows.
	maxCount = 1_000_000_000
	maxBytes = 1 << 20 * units.TiB
)

// Read gives no limits if there is no record. One that cannot be read is an error, so that damage lifts none.
func Read(home layout.Home) (q api.Quota, _ error) {
	switch err := durable.ReadRecord(home.Quota(), format, &q); {
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return q, nil
	case errors.Is(err, durable.ErrNewer):
		return q, err
	default:
		return q, problem.New(problem.Unavailable, "the quota cannot be read: %w", err).Next("ask the operator to set it again")
	}
}

// Write checks a quota and stores it.
func Write(home layout.Home, q api.Quota) error {
	if err := Check(q); err != nil {
		return err
	}
	return durable.WriteRecord(home.Quota(), format, q)
}

// Check refuses a quota that means nothing.
func Check(q api.Quota) error {
	for _, k := range Kinds() {
		if n := k.Of(q.Max); n < 0 || n > k.most() {
			return problem.New(problem.Invalid, "%s cannot be %s", k.Flag(), k.Format(n)).Next("choose up to %s, or 0 for no limit", k.Format(k.most()))
		}
	}
	if len(q.Egress.Allow) > 0 && q.Egress.Mode != "" && q.Egress.Mode != api.EgressAllow {
		return problem.New(problem.Invalid, "--allow contradicts --egress %.40s", q.Egress.Mode).Next("leave out --egress; with --allow, only its entries are open")
	}
	if _, err := netpolicy.Parse(q.Egress); err != nil {
		return fmt.Errorf("the egress ceiling: %w", err)
	}
	return nil
}

// Ceiling gives nil for a quota that says nothing of egress.
func Ceiling(q api.Quota) *api.Egress {
	e := q.Egress
	if e.Mode == "" && len(e.Allow)+len(e.Deny)+len(e.HostPorts) == 0 && e.BandwidthBytes == 0 && e.MaxConnections == 0 {
		return nil
	}
	return &e
}
