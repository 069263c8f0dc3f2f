package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gliderlabs/ssh"
	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/sshconfig"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/client"
	"sbx/sshgw"
)

func (a *app) sshConfig() *cobra.Command {
	var install, asJSON bool
	cmd := &cobra.Command{
		Use:   "ssh-config",
		Short: "Let ssh, scp, rsync, git and editors reach each workspace as sbx-NAME",
		Long: `Print an ssh config with which each workspace, present or future, is the host sbx-NAME. Connecting wakes it.

With --install, one Include line at the top of ~/.ssh/config brings it in. That can be repeated safely.`,
		Example: `  sbx ssh-config --install && ssh sbx-api
  sbx ssh-config > sbx.conf && ssh -F sbx.conf sbx-api`,
		Args: needs(0),
		RunE: a.request(func(ctx context.Context, c *client.Client, _ []string) error {
			home, config, err := a.writeSSHConfig(ctx, c)
			if err == nil && install {
				err = a.installSSHConfig(home)
			}
			switch {
			case err == nil && asJSON:
				return a.report(true, map[string]string{
					"config": config, "config_file": home.SSHConfig(), "identity_file": home.SSHClientKey(), "known_hosts_file": home.SSHKnownHosts(),
				})
			case err == nil && !install:
				_, err = fmt.Fprint(a.stdout, config)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&install, "install", false, "include it from ~/.ssh/config instead of printing it")
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) installSSHConfig(home layout.Home) error {
	path, err := sshconfig.UserFile()
	if err != nil {
		return err
	}
	switch changed, err := sshconfig.Install(path, home); {
	case err != nil:
		return err
	case changed:
		a.say("added an Include line to %s; `ssh sbx-NAME` now reaches a workspace", path)
	default:
		a.say("%s has its Include line already", path)
	}
	return nil
}

func (a *app) writeSSHConfig(ctx context.Context, c *client.Client) (layout.Home, string, error) {
	home, cache, err := findDirs()
	if err == nil {
		err = home.Prepare()
	}
	program, programErr := lastingProgram()
	if err := cmp.Or(err, programErr); err != nil {
		return "", "", err
	}
	// An editor starts ssh with none of the shell's variables, and the config file may name another host by then.
	settings := sshconfig.Settings{Home: home, Proxy: []string{program, "ssh-proxy", "--host", cmp.Or(a.host, localHost)}}
	if a.tenant != "" {
		settings.Proxy = append(settings.Proxy, "--tenant", a.tenant)
	}
	if !a.remote() {
		settings.Proxy = append(settings.Proxy, "--home", string(home), "--cache", string(cache))
		if path, err := layout.FindConfig(); err == nil && os.Getenv("SBX_CONFIG") != "" {
			settings.Proxy = append(settings.Proxy, "--config", path)
		}
	}
	if a.apart() {
		settings.Home = home.Remote(fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.TrimSuffix(a.host+" "+a.tenant, " ")))))
		if settings.HostKey, err = fetchIdentity(ctx, c, settings.Home); err == nil && strings.HasPrefix(a.host, "http") {
			err = keepToken(&settings)
		}
	} else {
		var identity sshgw.Identity
		if identity, err = sshgw.LoadIdentity(home); err == nil {
			settings.HostKey = identity.Host.PublicKey()
		}
	}
	if err != nil {
		return "", "", err
	}
	config, err := sshconfig.Write(settings)
	return settings.Home, config, err
}

// fetchIdentity keeps a server's key in home. It is of use only to someone who can log in to that server.
func fetchIdentity(ctx context.Context, c *client.Client, home layout.Home) (hostKey ssh.PublicKey, _ error) {
	identity, err := c.SSHIdentity(ctx)
	if err != nil {
		return nil, err
	}
	hostKey, _, _, _, err = ssh.ParseAuthorizedKey([]byte(identity.HostKey))
	return hostKey, errors.Join(err, os.MkdirAll(home.SSH(), 0o700), durable.WriteFile(home.SSHClientKey(), []byte(identity.PrivateKey), 0o600))
}

// keepToken has the proxy find the token and the certificate without the shell's variables.
func keepToken(settings *sshconfig.Settings) error {
	settings.Proxy = append(settings.Proxy, "--token-file", settings.Home.SSHToken())
	if os.Getenv("SBX_CA") != "" {
		path, err := filepath.Abs(os.Getenv("SBX_CA"))
		if err != nil {
			return err
		}
		settings.Proxy = append(settings.Proxy, "--ca", path)
	}
	return durable.WriteFile(settings.Home.SSHToken(), []byte(os.Getenv("SBX_TOKEN")), 0o600)
}

// lastingProgram prefers this program's name on the PATH, which a package manager keeps from one version to the next.
func lastingProgram() (string, error) {
	self, err := os.Executable()
	if onPath, pathErr := exec.LookPath("sbx"); err == nil && pathErr == nil && filepath.IsAbs(onPath) {
		if target, _ := filepath.EvalSymlinks(onPath); target == self {
			return onPath, nil
		}
	}
	return self, err
}
