package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"reflect"
	"strings"

	"github.com/spf13/pflag"

	"sbx/cmd/sbx/internal/config"
	"sbx/cmd/sbx/internal/dotfiles"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/pkg/api"
)

// personalOptions say whether a new workspace gets the config file's [personal].
// Only the command line reads that, so it never reaches another client's creates.
type personalOptions struct {
	usual, asked, refused bool
	// ctx takes notices. Without it there is nobody to tell, and dotfiles that cannot be had are an error.
	ctx context.Context
}

// register goes by the command: a person works in what create makes, and a job or an agent in the rest.
func (o *personalOptions) register(flags *pflag.FlagSet) {
	if o.usual = flags.Name() == "create"; o.usual {
		flags.BoolVar(&o.refused, "no-personal", false, "leave out your dotfiles and the rest of [personal] in the config file")
	} else {
		flags.BoolVar(&o.asked, "personal", false, "apply your dotfiles and the rest of [personal] in the config file")
	}
}

func (o *personalOptions) apply(req *api.CreateRequest, from config.Personal) (err error) {
	// A snapshot has what its workspace was given.
	if !o.asked && (!o.usual || o.refused || req.From != "" || req.Rescue != "") {
		return nil
	}
	maps.Copy(req.Env, from.Env)
	p := api.Personal{Packages: from.Packages, Tools: from.Tools, OnStart: from.OnStart, Shell: from.Shell, TimeZone: from.TimeZone}
	if p.TimeZone == "host" {
		if p.TimeZone, err = hostTimeZone(); err != nil {
			return err
		}
	}
	if from.Dotfiles != "" {
		ctx := cmp.Or(o.ctx, context.Background())
		// A laptop that is offline must still get its workspace.
		if p.Dotfiles, err = dotfiles.Pack(ctx, from.Dotfiles, from.Dir); err != nil && o.ctx != nil && ctx.Err() == nil {
			progress.Notice(ctx, "your dotfiles are left out: %v", strings.TrimSuffix(err.Error()+"; "+problem.From(err).Hint, "; "))
		} else if err != nil {
			return fmt.Errorf("your dotfiles: %w", err)
		}
	}
	if !reflect.ValueOf(p).IsZero() {
		req.Personal = &p
	}
	return nil
}

// hostTimeZone gives the name of this machine's zone, which package time does not know.
func hostTimeZone() (string, error) {
	if zone := strings.TrimPrefix(os.Getenv("TZ"), ":"); zone != "" && !strings.HasPrefix(zone, "/") {
		return zone, nil
	}
	link, _ := os.Readlink("/etc/localtime") // some hosts have a copy there
	if _, zone, ok := strings.Cut(link, "zoneinfo/"); ok {
		return zone, nil
	}
	if text, err := os.ReadFile("/etc/timezone"); err == nil {
		return strings.TrimSpace(string(text)), nil
	}
	return "", problem.New(problem.Invalid, `timezone in [personal] is "host", and this machine does not name its zone`).Next(`write the name, like timezone = "Europe/Berlin"`)
}
