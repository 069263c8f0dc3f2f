package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/units"
)

// nodeFlags are the options of a node, whose package builds on Linux alone.
type nodeFlags struct {
	Name, Listen, Advertise, PeerTLS, ProbeListen string
	Lease, BackupEvery                            time.Duration
}

func (a *app) nodeRun() *cobra.Command {
	var f nodeFlags
	var lease, backupEvery string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run this host as a node in the foreground, as the Helm chart does",
		Long: `Run this host as a node in the foreground, as the Helm chart does. It runs the daemon, finds Kubernetes as kubectl does,
and backs workspaces up to the store in SBX_STORE. SIGTERM pauses every workspace and backs it up; the next run resumes them.`,
		Example: "  sbx node run --name worker-3 --advertise 10.0.0.3:7444 --peer-tls peer",
		Args:    needs(0),
		RunE: action(func(ctx context.Context, _ []string) (err error) {
			if f.Lease, err = units.ParseDuration(lease); err != nil {
				return fmt.Errorf("--lease: %w", err)
			}
			if f.BackupEvery, err = units.ParseDuration(backupEvery); err != nil {
				return fmt.Errorf("--backup-every: %w", err)
			}
			return a.runNode(ctx, f)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Name, "name", "", "the node's `name`, which no other has")
	flags.StringVar(&f.Listen, "listen", ":7444", "serve routers at this `address`")
	flags.StringVar(&f.Advertise, "advertise", "", "have routers dial this `HOST:PORT`")
	flags.StringVar(&f.PeerTLS, "peer-tls", "", "know routers by tls.crt, tls.key and ca.crt in this `directory`")
	flags.StringVar(&f.ProbeListen, "probe-listen", "", "serve /healthz, /readyz and /metrics in plain HTTP at this `address`")
	flags.StringVar(&lease, "lease", "30s", "count as lost after a silence of this `duration`")
	flags.StringVar(&backupEvery, "backup-every", "5m", "back up the disk of a running workspace each `duration`")
	for _, name := range []string{"name", "advertise", "peer-tls"} {
		_ = cmd.MarkFlagRequired(name) // it is defined above
	}
	return cmd
}
