package node

import (
	"net"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"sbx/internal/base/problem"
)

// Options are the flags of `sbx node run`.
type Options struct {
	Name, Listen, Advertise, PeerTLS, ProbeListen string
	Lease, BackupEvery                            time.Duration
}

// check also tidies the address, since a chart puts brackets around any host.
func (o *Options) check() error {
	host, port, err := net.SplitHostPort(o.Advertise)
	number, badPort := strconv.ParseUint(port, 10, 16)
	switch {
	case len(validation.IsDNS1123Subdomain(o.Name)) > 0:
		return problem.New(problem.Invalid, "%q cannot name a node", o.Name).Next("give --name the host's name in Kubernetes: lower-case letters, digits, dots and hyphens")
	case err != nil || badPort != nil || host == "" || number == 0 || net.ParseIP(host).IsUnspecified():
		return problem.New(problem.Invalid, "routers could not dial %q", o.Advertise).Next("give --advertise as HOST:PORT")
	case o.Lease < 2*time.Second || o.Lease > time.Hour || o.Lease%time.Second != 0:
		return problem.New(problem.Invalid, "a lease cannot last %s", o.Lease).Next("give --lease in whole seconds, from 2s to 1h")
	case o.BackupEvery < time.Second:
		return problem.New(problem.Invalid, "backups cannot be taken every %s", o.BackupEvery).Next("give --backup-every as 1s or more")
	}
	o.Advertise = net.JoinHostPort(host, port)
	return nil
}
