package main

import "github.com/spf13/cobra"

// access is the commands that lead into a workspace from the user's other tools.
func (a *app) access() []*cobra.Command {
	return []*cobra.Command{a.sshConfig(), a.sshProxy(), a.open(), a.cp(), a.forward(), a.ports(), a.url(), a.key()}
}
