package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"sbx/internal/base/units"
)

// routerFlags are the options of a router, whose package builds on Linux alone.
type routerFlags struct {
	listen, probeListen, cert, key, peerTLS, adminTokenFile string
	sshListen, domain                                       string
	drain                                                   time.Duration
}

func (a *app) router() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "router",
		Short:   "Serve the API of a cluster, as its Helm chart does",
		Example: "  sbx router run --cert tls.crt --key tls.key --peer-tls peer --admin-token-file token",
		Args:    needs(0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.routerRun())
	return cmd
}

func (a *app) routerRun() *cobra.Command {
	var f routerFlags
	var drain string
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a router in the foreground",
		Long: `Run a router in the foreground. It finds Kubernetes as kubectl does, and reads the certificates and the first token again
when their files change. SIGTERM lets the calls under way finish.`,
		Example: "  sbx router run --cert tls.crt --key tls.key --peer-tls peer --admin-token-file token",
		Args:    needs(0),
		RunE: action(func(ctx context.Context, _ []string) (err error) {
			if f.drain, err = units.ParseDuration(drain); err != nil {
				return fmt.Errorf("--drain: %w", err)
			}
			return a.runRouter(ctx, f)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.listen, "listen", ":7443", "serve the API at this `address`")
	flags.StringVar(&f.cert, "cert", "", "show clients the certificate in this `file`")
	flags.StringVar(&f.key, "key", "", "read the certificate's key from this `file`")
	flags.StringVar(&f.peerTLS, "peer-tls", "", "reach nodes with tls.crt, tls.key and ca.crt in this `directory`")
	flags.StringVar(&f.adminTokenFile, "admin-token-file", "", "read the first token, which manages the cluster, from this `file`")
	flags.StringVar(&f.sshListen, "ssh-listen", "", "serve SSH to granted keys at this `address`")
	flags.StringVar(&f.domain, "domain", "", "give each preview and each port of an E2B sandbox a host name below this `name`")
	flags.StringVar(&f.probeListen, "probe-listen", "", "serve /healthz, /readyz and /metrics in plain HTTP at this `address`")
	flags.StringVar(&drain, "drain", "25s", "give calls and sessions this `duration` to finish after SIGTERM")
	for _, name := range []string{"cert", "key", "peer-tls", "admin-token-file"} {
		_ = cmd.MarkFlagRequired(name) // it is defined above
	}
	return cmd
}
