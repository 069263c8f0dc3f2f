package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"sbx/internal/layout"
	"sbx/internal/sshconfig"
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
		RunE: action(func(context.Context, []string) error {
			home, config, err := writeSSHConfig()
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

func writeSSHConfig() (layout.Home, string, error) {
	home, cache, err := findDirs()
	if err == nil {
		err = home.Prepare()
	}
	if err != nil {
		return "", "", err
	}
	identity, err := sshgw.LoadIdentity(home)
	if err != nil {
		return "", "", err
	}
	program, err := lastingProgram()
	if err != nil {
		return "", "", err
	}
	// An editor starts ssh with none of the shell's variables.
	proxy := []string{program, "ssh-proxy", "--home", string(home), "--cache", string(cache)}
	if path, err := layout.FindConfig(); err == nil && os.Getenv("SBX_CONFIG") != "" {
		proxy = append(proxy, "--config", path)
	}
	config, err := sshconfig.Write(sshconfig.Settings{Home: home, HostKey: identity.Host.PublicKey(), Proxy: proxy})
	return home, config, err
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
