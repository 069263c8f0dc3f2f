package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"sbx/internal/base/version"
	"sbx/pkg/client"
)

// app is what the commands share.
type app struct {
	stdin, stdout, stderr *os.File
	progress              *display
	// host is the machine that connect chose, or empty for this one.
	host string
	// tenant is the one that it acts as, if any.
	tenant string
	// signals carries the first signal to run, unless a command takes it over.
	signals chan os.Signal
}

func newApp() *app {
	return &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, progress: newDisplay(os.Stderr), signals: make(chan os.Signal, 1)}
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "sbx",
		Short: "Persistent, isolated workspaces that pause, snapshot and fork while they run",
		Example: `  sbx create api --repo .
  sbx ssh api
  sbx fork api try --count 3`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.RunE = a.tui
	root.PersistentPreRunE = refuseBinaryFlags
	root.SetVersionTemplate("sbx {{.Version}}\n")
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Workspaces:", []*cobra.Command{a.create(), a.ls(), a.info(), a.set(), a.rename(), a.service(), a.runCommand()}},
		{"Shells and jobs:", a.shellCommands()},
		{"Lifecycle:", []*cobra.Command{a.pause(), a.resume(), a.stop(), a.start(), a.ttl(), a.offload(), a.rm(), a.undelete(), a.fork(), a.snapshot(), a.store(), a.volume(), a.template()}},
		{"Git:", []*cobra.Command{a.git(), a.diff()}},
		{"Containment:", a.containmentCommands()},
		{"Access:", []*cobra.Command{a.sshConfig(), a.sshProxy(), a.open(), a.cp(), a.forward(), a.ports(), a.url(), a.key(), a.token(), a.tenantCommand(), a.mcp(), a.e2b()}},
		{"Clusters:", []*cobra.Command{a.node(), a.router()}},
		{"This host:", []*cobra.Command{a.doctor(), a.df(), a.usage(), a.prune(), a.daemon(), a.version()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.manual())
	a.complete(root)
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Example = "  source <(sbx completion bash)"
	for _, shell := range completion.Commands() {
		shell.Example = "  sbx completion " + shell.Name() + " > sbx." + shell.Name()
	}
	return root
}

// run returns the exit code. The first signal cancels the command, which then
// waits for the daemon to undo it; the second ends the process at once.
func (a *app) run(args []string) int {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	signal.Notify(a.signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		sig := <-a.signals
		signal.Stop(a.signals)
		cancel(exitCode(128 + sig.(syscall.Signal)))
	}()
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	a.progress.clear()
	return a.exit(cmd, err)
}

// action adapts a command's work to cobra. Any error that cobra returns from
// outside one is about the command line.
func action(work func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := work(cmd.Context(), args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// request is action for the commands that talk to the daemon.
func (a *app) request(work func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, args []string) error {
		c, err := a.connect()
		if err != nil {
			return err
		}
		defer c.Close()
		return work(ctx, c, args)
	})
}
