package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/config"
	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/sessionproto"
	"sbx/internal/proto/sshtunnel"
	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
	"sbx/internal/sys/unixsock"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// localHost, as the setting, overrides a host in the config file.
const localHost = "local"

func clientOptions() (options client.Options, err error) {
	// A mistake in the file is reported by the commands that need it, unless it could send this one to the wrong machine.
	settings, unread := config.Load()
	options.Host, _ = settings.Lookup(config.Host)
	switch {
	case options.Host == "" && unread != nil && settings.Mentions(config.Host):
		return options, unread
	case options.Host == localHost:
		options.Host = ""
	}
	if options.Host == "" {
		err = canHost()
	}
	options.Token = strings.TrimSpace(os.Getenv("SBX_TOKEN"))
	options.Tenant = strings.TrimSpace(os.Getenv("SBX_TENANT"))
	if path := os.Getenv("SBX_CA"); path != "" {
		options.TLS = &tls.Config{RootCAs: x509.NewCertPool()}
		if pem, _ := os.ReadFile(path); !options.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return options, problem.New(problem.Invalid, "$SBX_CA: %s has no certificate that can be read", path).Next("name a PEM file")
		}
	}
	program, programErr := os.Executable()
	options.Program = program
	return options, cmp.Or(err, programErr)
}

func (a *app) connect() (*client.Client, error) {
	options, err := clientOptions()
	if err != nil {
		return nil, err
	}
	if a.host, a.tenant = options.Host, options.Tenant; !a.progress.quiet {
		options.Progress = a.progress.show
	}
	return client.New(options)
}

func (a *app) remote() bool { return a.host != "" }

// apart says that the daemon cannot read this user's files: it is another machine's, or a tenant's.
func (a *app) apart() bool { return a.remote() || a.tenant != "" }

func (a *app) carry(ctx context.Context, c *client.Client, req *api.CreateRequest) error {
	if !a.apart() {
		return nil
	}
	return carry(a.reporting(ctx), c, req)
}

// carry sends what a request names on this machine to a remote one, where it stays until ctx ends.
func carry(ctx context.Context, c *client.Client, req *api.CreateRequest) (err error) {
	// In a cluster, all that a create needs must be on one node.
	beside := func(what string) { ctx = sessionproto.WithHint(ctx, sessionproto.BesideHeader, what) }
	if len(req.Volumes) > 0 {
		beside("volume:" + req.Volumes[0].Volume)
	}
	if filepath.IsAbs(req.Image) {
		if req.Image, err = stage(ctx, c, req.Image, req.Image); err != nil {
			return err
		}
		beside("upload:" + req.Image)
	}
	if at := slices.IndexFunc(req.Compose.Files, filepath.IsAbs); at >= 0 {
		return problem.New(problem.Invalid, "%s is in no repository that goes to the server", req.Compose.Files[at]).Next("commit it, and name that repository with --repo")
	}
	repos := []*string{&req.Repo}
	for i := range req.Git.More {
		repos = append(repos, &req.Git.More[i].Repo)
	}
	for _, repo := range repos {
		if !gitsync.IsLocal(*repo) {
			continue
		}
		path, hasOrigin, err := carryRepo(ctx, c, *repo)
		if err != nil {
			return err
		}
		// Otherwise a push would go to the server's copy, which is about to be deleted.
		if !hasOrigin && req.Git.Push != "none" {
			progress.Notice(ctx, "%s has no origin that the server can reach, so the workspace cannot push; `sbx git pull` brings its work back", *repo)
			req.Git.Push = "none"
		}
		*repo = path
		beside("upload:" + path)
	}
	return nil
}

func carryRepo(ctx context.Context, c *client.Client, repo string) (path string, hasOrigin bool, err error) {
	scratch, err := os.MkdirTemp("", "sbx-upload")
	if err != nil {
		return "", false, err
	}
	defer os.RemoveAll(scratch)
	progress.Step(ctx, "Packing %s", repo)
	copied, hasOrigin, err := gitsync.Duplicate(ctx, repo, scratch)
	if err == nil {
		path, err = stage(ctx, c, repo, copied)
	}
	// A folder of the repository may have a devcontainer.json of its own.
	_, within := host.WorkingTree(repo)
	if _, missing := os.Stat(filepath.Join(copied, within)); missing == nil {
		path = filepath.Join(path, within)
	}
	return path, hasOrigin, err
}

// stage names an upload after where it came from, so that the server can tell that it has set the same up before.
func stage(ctx context.Context, c *client.Client, source, path string) (string, error) {
	hostname, _ := os.Hostname() // the source alone will do
	return c.Stage(ctx, fmt.Sprintf("%.8x", sha256.Sum256([]byte(hostname+source))), path)
}

func (a *app) daemonRelay() *cobra.Command {
	return &cobra.Command{
		Use:     "relay",
		Short:   "Join stdin and stdout to this machine's daemon, for a client with SBX_HOST",
		Example: "  ssh server sbx daemon relay",
		Hidden:  true,
		Args:    needs(0),
		RunE: action(func(ctx context.Context, _ []string) error {
			program, err := os.Executable()
			home, homeErr := layout.FindHome()
			if err := cmp.Or(canHost(), err, homeErr); err != nil {
				return err
			}
			c, err := client.New(client.Options{Program: program})
			if err != nil {
				return err
			}
			return sshtunnel.Serve(ctx, a.stdin, a.stdout, func(ctx context.Context, start bool) (*net.UnixConn, error) {
				conn, err := unixsock.Dial(ctx, home.DaemonSocket())
				if err == nil || !start {
					return conn, err
				}
				if _, err := c.Gateway(ctx); err != nil { // any call starts a daemon
					return nil, err
				}
				return unixsock.Dial(ctx, home.DaemonSocket())
			})
		}),
	}
}
