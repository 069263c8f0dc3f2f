package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"sbx/cmd/sbx/internal/config"
	"sbx/internal/base/envvar"
	"sbx/internal/base/problem"
	"sbx/internal/base/textfile"
	"sbx/internal/base/units"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func (a *app) template() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "template",
		Short: "List, build and remove what workspaces start from",
		Example: `  sbx template ls
  sbx template build tools .
  sbx create api --template tools`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.templateLs(), a.templateBuild(), a.templateInspect(), a.templateRm())
	return cmd
}

func (a *app) templateLs() *cobra.Command {
	heading := []string{"TEMPLATE", "KIND", "SIZE", "AGE", "DESCRIPTION"}
	return listing(a, "List the templates, and the images in the cache", "sbx template ls", (*client.Client).Templates, heading, func(t api.Template) []string {
		row := []string{t.Name, t.Kind, "", "", fmt.Sprintf("%.60s", t.Description)}
		if t.CreatedAt != nil {
			row[2], row[3] = units.FormatSize(t.SizeBytes), age(*t.CreatedAt)
		}
		return row
	})
}

func (a *app) templateRm() *cobra.Command {
	cmd := a.removal("TEMPLATE", "Delete templates or cached images; what was made from them stays", "sbx template rm tools debian:bookworm", (*client.Client).RemoveTemplate)
	cmd.Long = `Delete templates or cached images. Workspaces and snapshots keep what they have.
A built-in template is built again at its next use, with the newest packages.`
	return cmd
}

func (a *app) templateBuild() *cobra.Command {
	var options buildOptions
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "build NAME [DIR]",
		Short: "Make a template from a Dockerfile",
		Long: `Make a template from the Dockerfile in DIR, or in this directory, and print its name.
The steps run in a workspace, so Docker is not needed, and each is cached. FROM takes
an image, or a template as sbx/NAME.

With --start, the template is captured once its ports listen and its --ready command succeeds,
so each workspace has the program running from its first moment.`,
		Example: `  sbx template build tools
  sbx template build ci . --file ci/Dockerfile --target test --build-arg VERSION=3
  sbx template build web --start 'npm start' --port 3000`,
		Args: needs(1, "NAME"),
		RunE: a.request(func(ctx context.Context, c *client.Client, args []string) error {
			req, err := options.request(args[0], append(args, ".")[1])
			if err != nil {
				return err
			}
			if a.apart() {
				if req.Context, err = stage(ctx, c, req.Context, req.Context); err != nil {
					return err
				}
			}
			began := time.Now()
			t, err := c.BuildTemplate(ctx, req)
			if err != nil {
				return err
			}
			a.say("%s is built: %s, in %s; use it with `sbx create --template %[1]s`", t.Name, units.FormatSize(t.SizeBytes), max(time.Since(began).Round(time.Second), time.Second))
			return a.report(asJSON, t, []string{t.Name})
		}),
	}
	options.register(cmd.Flags())
	a.silenceFlag(cmd)
	jsonFlag(cmd, &asJSON)
	return cmd
}

type buildOptions struct {
	flags        *pflag.FlagSet
	file, target string
	args         []string
	noCache      bool
	start, ready string
	ports        []string
}

func (o *buildOptions) register(flags *pflag.FlagSet) {
	o.flags = flags
	flags.SortFlags = false
	flags.StringVarP(&o.file, "file", "f", "", "read this `Dockerfile`, or - for standard input (default DIR/Dockerfile)")
	flags.StringVar(&o.target, "target", "", "stop at this `stage`")
	flags.StringArrayVar(&o.args, "build-arg", nil, "give an ARG its value, as `NAME=VALUE`; a bare NAME takes the value here")
	flags.BoolVar(&o.noCache, "no-cache", false, "run every step again")
	flags.StringVar(&o.start, "start", "", "capture the template with this shell `command` running")
	flags.StringArrayVar(&o.ports, "port", nil, "capture it only once something listens on this `port`")
	flags.StringVar(&o.ready, "ready", "", "capture it only once this shell `command` succeeds")
	flags.String("driver", "", "run the steps on this `driver` (default auto)")
	flags.String("cpus", "", "the `number` of CPUs for the steps (default 2)")
	flags.String("memory", "", "the `size` of their memory (default 2G)")
	flags.String("disk", "", "the `size` of their disk (default 20G)")
}

func (o *buildOptions) request(name, dir string) (req api.BuildRequest, err error) {
	req = api.BuildRequest{Name: name, Target: o.target, NoCache: o.noCache, Args: map[string]string{}, Start: o.start, Ready: o.ready}
	for _, text := range o.ports {
		port, err := parsePort(text)
		if err != nil {
			return req, fmt.Errorf("--port: %w", err)
		}
		req.Ports = append(req.Ports, port)
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return req, problem.New(problem.Invalid, "%q is not a directory", dir).Next("name the directory that COPY reads, and a Dockerfile elsewhere with --file")
	}
	if req.Context, err = filepath.Abs(dir); err != nil {
		return req, err
	}
	for _, arg := range o.args {
		envvar.Set(req.Args, arg)
	}
	if err := o.readDockerfile(&req, dir); err != nil {
		return req, err
	}
	return req, o.describeGuest(&req)
}

func (o *buildOptions) readDockerfile(req *api.BuildRequest, dir string) (err error) {
	candidates := []string{filepath.Join(dir, "Dockerfile"), filepath.Join(dir, "Containerfile")}
	if o.file == "-" {
		req.DockerfileName = "stdin"
		req.Dockerfile, err = textfile.Read("/dev/stdin")
		return err
	} else if o.file != "" {
		candidates = []string{o.file}
	}
	for _, file := range candidates {
		if req.Dockerfile, err = textfile.Read(file); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		req.DockerfileName = file
		rules, err := textfile.Read(file + ".dockerignore")
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		req.Ignore = &rules
		return err
	}
	return problem.New(problem.NotFound, "there is no file %s", candidates[0]).Next("name the Dockerfile with --file")
}

// describeGuest follows the settings that create does.
func (o *buildOptions) describeGuest(req *api.BuildRequest) error {
	settings, err := config.Load()
	if err != nil {
		return err
	}
	var guest api.CreateRequest
	for _, key := range []string{"driver", "isolation", "cpus", "memory", "disk"} {
		value, source := settings.Lookup(key)
		if o.flags.Changed(key) {
			value, source = o.flags.Lookup(key).Value.String(), "--"+key
		} else if value == "" {
			continue
		}
		if err := applySetting(&guest, key, value); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	req.Driver, req.Isolation, req.CPUs, req.MemoryBytes, req.DiskBytes = guest.Driver, guest.Isolation, guest.CPUs, guest.MemoryBytes, guest.DiskBytes
	return nil
}
