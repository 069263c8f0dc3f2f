package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/cmd/sbx/internal/config"
	"sbx/gitsync"
	"sbx/internal/base/envvar"
	"sbx/internal/base/isolation"
	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) create() *cobra.Command {
	var options createOptions
	var asJSON, ifMissing bool
	cmd := &cobra.Command{
		Use:   "create [NAME]",
		Short: "Make a running workspace",
		Long: `Make a running workspace and print its name. Without NAME it is named after the repository.

The first create builds the template and boots it, which is slow. Later ones restore that.`,
		Example: `  sbx create api --repo . --ref main
  sbx create big --cpus 4 --memory 8G --env-file .env
  sbx create shop --compose compose.yaml
  sbx create web --repo . --tool python@3.14 --tool node@22
  sbx create --from ready`,
		Args: needs(1),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			options.personal.ctx = a.reporting(ctx)
			req, err := options.request()
			if err != nil {
				return err
			}
			if req.Name, err = optionalName(args, 0); err != nil {
				return err
			}
			if err := a.carry(ctx, c, &req); err != nil {
				return err
			}
			create := c.Create
			if ifMissing {
				create = func(ctx context.Context, req api.CreateRequest) (api.Workspace, error) {
					return a.createIfMissing(ctx, c, req)
				}
			}
			w, err := create(ctx, req)
			if err != nil {
				return err
			}
			a.say("%s is %s: driver %s, isolation %s", w.Name, w.State, w.Driver, w.Isolation)
			return a.report(asJSON, w, []string{w.Name})
		}),
	}
	options.register(cmd.Flags())
	cmd.Flags().StringVar(&options.rescue, "rescue", "", "give it a copy of the files of a `workspace` that no longer starts, or of snapshot:NAME or volume:NAME, in /rescue")
	cmd.Flags().BoolVar(&ifMissing, "if-missing", false, "succeed if NAME exists, leaving it as it is")
	a.silenceFlag(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

// createIfMissing waits for a workspace that someone else is creating, and takes over if they fail.
func (a *app) createIfMissing(ctx context.Context, c *client.Client, req api.CreateRequest) (api.Workspace, error) {
	if req.Name == "" {
		return api.Workspace{}, problem.New(problem.Invalid, "--if-missing needs a name").Next("write it like `sbx create api --if-missing`")
	}
	for ; ; time.Sleep(100 * time.Millisecond) {
		w, err := c.Get(ctx, req.Name)
		switch {
		case failedWith(err, problem.NotFound):
			if w, err = c.Create(ctx, req); !failedWith(err, problem.Exists) {
				return w, err
			}
		case err != nil:
			return w, err
		case w.State == api.Broken:
			return w, problem.New(problem.Conflict, "%s exists and is broken: %s", w.Name, w.Problem).Next("remove it with `sbx rm %s`", w.Name)
		case w.State != api.Creating:
			a.say("%s exists already, and was left as it is", w.Name)
			return w, nil
		}
	}
}

// optionalName refuses an empty argument, which is more likely an unset shell
// variable than a wish for a made-up name.
func optionalName(args []string, at int) (string, error) {
	if at >= len(args) {
		return "", nil
	}
	if args[at] == "" {
		return "", problem.New(problem.Invalid, "the name is empty").Next("give a name, or leave it out")
	}
	return args[at], nil
}

// createOptions are the flags that describe a new workspace.
type createOptions struct {
	flags                          *pflag.FlagSet
	from, rescue                   string
	git                            repoFlags
	compose                        composeFlags
	env, envFiles, labels, volumes []string
	setup                          setupOptions
	personal                       personalOptions
}

func (o *createOptions) register(flags *pflag.FlagSet) {
	o.flags = flags
	flags.SortFlags = false
	o.git.register(flags)
	o.compose.register(flags)
	flags.String("template", "", "start from this `template` (default base)")
	flags.String("image", "", "start from this OCI `image`: a registry's, a layout, or an archive from docker save")
	flags.StringArray(config.Tool, nil, "add a `tool` from conda-forge, such as python@3.14 or uv; auto reads the repository's version files")
	flags.StringVar(&o.from, "from", "", "start from this `snapshot`, with its processes")
	flags.String("driver", "", "run it on this `driver`; sbx doctor lists them (default auto)")
	flags.String("isolation", "", "refuse any driver but this `kind`: vm (or microvm) for a virtual machine, or gvisor (default any)")
	flags.String("cpus", "", "the `number` of CPUs (default 2)")
	flags.String("memory", "", "the `size` of its memory (default 2G)")
	flags.String("disk", "", "the `size` of its disk, which takes space only as it fills (default 20G)")
	timerFlags(flags, " (default 30m)", " (default off)", " (default pause)")
	flags.StringArrayVarP(&o.env, "env", "e", nil, "set `NAME=VALUE` for every command; a bare NAME takes the value here")
	flags.StringArrayVar(&o.envFiles, "env-file", nil, "read such variables from a `file`")
	o.setup.register(flags)
	o.personal.register(flags)
	flags.StringArrayVarP(&o.labels, "label", "l", nil, "attach `KEY=VALUE` to the workspace")
	flags.StringArrayVarP(&o.volumes, "volume", "v", nil, "mount a volume, given as `NAME:PATH`")
	registerContainment(flags)
}

func (o *createOptions) request() (api.CreateRequest, error) {
	req := api.CreateRequest{From: o.from, Rescue: o.rescue, Env: map[string]string{}, Labels: map[string]string{}}
	if err := o.git.apply(&req); err != nil {
		return req, err
	}
	if err := o.compose.apply(&req); err != nil {
		return req, err
	}
	settings, err := config.Load()
	if err != nil {
		return req, err
	}
	for _, key := range config.Keys() {
		flag := o.flags.Lookup(key)
		value, source := flag.Value.String(), "--"+key
		// A snapshot settles these, so standing settings must not contradict it.
		// A demand for isolation is there to refuse things, snapshots too.
		if !flag.Changed && (o.from == "" || key == "isolation" || isTimer(key)) {
			value, source = settings.Lookup(key)
		}
		if value == "" && !flag.Changed {
			continue
		}
		if err := applySetting(&req, key, value); err != nil {
			return req, fmt.Errorf("%s: %w", source, err)
		}
	}
	if err := applyImage(&req, o.flags); err != nil {
		return req, err
	}
	if req.Containment, err = containmentFrom(o.flags, settings, o.from != ""); err != nil {
		return req, err
	}
	req.Setup = o.setup.request()
	if err := applyTools(&req, o.flags, settings); err != nil {
		return req, err
	}
	if err := o.personal.apply(&req, settings.Personal); err != nil {
		return req, err
	}
	for _, path := range o.envFiles {
		if err := envvar.ReadFile(req.Env, path); err != nil {
			return req, fmt.Errorf("--env-file: %w", err)
		}
	}
	for _, entry := range o.env {
		envvar.Set(req.Env, entry)
	}
	for _, label := range o.labels {
		key, value, _ := strings.Cut(label, "=")
		req.Labels[key] = value
	}
	req.Volumes, err = parseMounts(o.volumes)
	return req, err
}

func applySetting(req *api.CreateRequest, key, value string) (err error) {
	if isTimer(key) {
		return applyTimer(&req.Timers, key, value)
	}
	switch key {
	case "driver":
		req.Driver = value
	case "isolation":
		req.Isolation, err = value, isolation.CheckDemand(value)
	case "template":
		req.Template = value
	case "cpus":
		req.CPUs, err = parseCount(value)
	case "memory":
		req.MemoryBytes, err = parseRoom(value)
	case "disk":
		req.DiskBytes, err = parseRoom(value)
	}
	return err
}

// parseCount and parseRoom refuse zero, which in a request means the default.
func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 1 {
		return 0, problem.New(problem.Invalid, "%q is not a count", text).Next("write a whole number, 1 or more")
	}
	return n, nil
}

func parseRoom(text string) (int64, error) {
	size, err := units.ParseSize(text)
	if err == nil && size == 0 {
		return 0, problem.New(problem.Invalid, "the size %q is zero", text).Next("write a size such as 2G")
	}
	return size, err
}

// absoluteRepo resolves a local path here, because the daemon has another working directory.
func absoluteRepo(repo string) (string, error) {
	// A shell leaves the tilde alone in --repo=~/src.
	if rest, ok := strings.CutPrefix(repo, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if repo == "" || !gitsync.IsLocal(repo) {
		return repo, nil
	}
	return filepath.Abs(repo)
}
