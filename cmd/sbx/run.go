package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"sbx/cmd/sbx/internal/run"
	"sbx/gitsync"
	"sbx/internal/base/problem"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

type runOptions struct {
	create                   createOptions
	timeout, count, parallel string
	outs                     []string
	tty, asJSON              bool
	job                      run.Job
}

func (a *app) runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- ARGV...",
		Short: "Run one command in a throwaway workspace",
		Long: `Create a workspace, run one command in it, and remove it, however this process ends.
A local repository brings its uncommitted changes along, unless --ref is given. The exit code is as for exec.

With --count, each run has a workspace of its own, with SBX_RUN_INDEX (from 1) and SBX_RUN_COUNT set.
Its lines are labelled, and the exit code is that of the first run that failed.`,
		Example: `  sbx run --repo . -- make test
  sbx run --repo . --timeout 20m --out coverage.out:. --keep-on-failure -- make cover
  sbx run --repo . --out 'packages/**/junit.xml:reports' -- npm test
  sbx run --from ready --count 20 --parallel 4 -- sh -c './test --shard $SBX_RUN_INDEX'`,
		Annotations: map[string]string{passesCodes: "yes"},
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() > 0 {
				return errors.New("the whole command goes after --; --name names the workspace")
			}
			return errors.Join(needs(-1, "the command")(cmd, args), o.parse())
		},
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			o.job.Command.Argv = args
			return a.runJob(ctx, c, &o)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.timeout, "timeout", "off", "end the command after this `duration`")
	flags.StringArrayVar(&o.outs, "out", nil, "copy `GUEST:HOST` out afterwards, also on failure; GUEST may be a glob; with --count, into HOST/INDEX/")
	flags.BoolVar(&o.job.KeepOnFailure, "keep-on-failure", false, "leave a failed run's workspace paused, for sbx ssh")
	flags.StringVarP(&o.count, "count", "n", "", "run it this `number` of times, up to 10000")
	flags.StringVarP(&o.parallel, "parallel", "p", "", "with at most this `number` at once (default the host's CPUs)")
	flags.StringVar(&o.job.Name, "name", "", "`name` the workspace, or with --count NAME-1 to NAME-N")
	flags.StringVarP(&o.job.Command.User, "user", "u", "", "run as this `user` instead of the template's")
	flags.StringVarP(&o.job.Command.Workdir, "workdir", "w", "", "start in this `directory` instead of the checkout")
	flags.BoolVarP(&o.tty, "tty", "t", false, "give the command a terminal")
	flags.BoolVar(&o.asJSON, "json", false, "print the results as JSON, and send the command's output to stderr")
	a.silenceFlag(cmd)
	o.create.register(flags)
	return cmd
}

func (o *runOptions) parse() (err error) {
	if o.job.Command.TimeoutMS, err = parseTimeout(o.timeout); err != nil {
		return err
	}
	o.job.Parallel = runtime.NumCPU()
	for _, count := range []struct {
		flag, text string
		n          *int
	}{{"count", o.count, &o.job.Count}, {"parallel", o.parallel, &o.job.Parallel}} {
		if !o.create.flags.Changed(count.flag) {
			continue
		}
		if *count.n, err = parseCount(count.text); err != nil || *count.n > run.MaxCount {
			return problem.New(problem.Invalid, "--%s cannot be %q", count.flag, count.text).Next("write a whole number from 1 to %d", run.MaxCount)
		}
	}
	if o.tty && (o.job.Count > 0 || o.asJSON) {
		return errors.New("--tty cannot be used with --count or --json")
	}
	for _, out := range o.outs {
		guest, host, _ := strings.Cut(out, ":")
		if guest == "" || host == "" {
			return problem.New(problem.Invalid, "--out %q is not GUEST:HOST", out).Next("write it like --out build/report.xml:.")
		}
		o.job.Artifacts = append(o.job.Artifacts, run.Artifact{Guest: guest, Host: host})
	}
	return nil
}

func (a *app) runJob(ctx context.Context, c *client.Client, o *runOptions) (err error) {
	job := o.job
	a.progress.beginPrelude()
	if job.Workspace, err = o.create.request(); err != nil {
		return err
	}
	if !o.create.flags.Changed("dirty") {
		job.Workspace.Git.Dirty = job.Workspace.Ref == "" && job.Workspace.Repo != "" && gitsync.IsLocal(job.Workspace.Repo)
	}
	if err := a.carry(ctx, c, &job.Workspace); err != nil {
		return err
	}
	var stdout io.Writer = a.stdout
	if o.asJSON {
		stdout = a.stderr
	}
	job.Streams = client.Streams{Stdin: a.stdin, Stdout: stdout, Stderr: a.stderr}
	job.Started = a.progress.endPrelude
	job.Finished = func(r run.Result) { a.tellResult(r, job) }
	if o.tty {
		job.Attach = func(ctx context.Context, name string, req api.ExecRequest) (api.Exit, error) {
			return a.attachStreams(ctx, c, name, req, true)
		}
	}
	results, err := job.Run(ctx, c)
	if err != nil {
		return err
	}
	var failed []string
	code := 0
	for _, r := range results {
		if r.Code != 0 {
			failed, code = append(failed, strconv.Itoa(r.Index)), cmp.Or(code, r.Code)
		}
	}
	if summary := fmt.Sprintf("sbx: %d of %d runs succeeded", len(results)-len(failed), len(results)); job.Count > 0 && len(failed) > 0 {
		a.warn("%s; these failed: %s", summary, strings.Join(failed, ", "))
	} else if job.Count > 0 {
		a.say("%s", summary)
	}
	return cmp.Or(a.report(o.asJSON, results), error(exitCode(code)))
}

func (a *app) tellResult(r run.Result, job run.Job) {
	label := "sbx: "
	if job.Count > 0 {
		label += fmt.Sprintf("run %d: ", r.Index)
	}
	switch {
	case r.TimedOut:
		a.warn("%s%s", label, timedOut(job.Command))
	case job.Count > 0 && r.Code != 0 && r.Error == nil:
		a.warn("%sexit code %d", label, r.Code)
	}
	if r.Error != nil {
		a.complain(fmt.Errorf("%s%w", strings.TrimPrefix(label, "sbx: "), r.Error))
	}
	if r.Kept {
		a.warn("%sthe workspace is kept, paused: enter it with `sbx ssh %s`, and remove it with `sbx rm --force %[2]s`", label, r.Workspace)
	}
}
