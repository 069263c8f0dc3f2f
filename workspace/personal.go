package workspace

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"sbx/gitsync"
	"sbx/internal/base/image"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/proto/caller"
	"sbx/internal/state/hook"
	"sbx/pkg/api"
)

const (
	maxPackages = 200
	// maxDotfiles bounds the archive once it is decompressed.
	maxDotfiles = 256 * units.MiB
	// dotfilesStage is where they wait for the script, which knows the user's home.
	dotfilesStage = "/tmp/.sbx-dotfiles"
)

var (
	//go:embed personal/dotfiles.sh
	dotfilesScript string
	//go:embed personal/shell.sh
	shellScript string
	//go:embed personal/timezone.sh
	timeZoneScript string

	validPackage  = `^[A-Za-z0-9][A-Za-z0-9+._:=~/-]{0,199}$`
	validShell    = `^(/[A-Za-z0-9+._/-]{1,200}/)?[A-Za-z0-9][A-Za-z0-9+._-]{0,63}$`
	validTimeZone = `^[A-Z][A-Za-z0-9_+-]{0,31}(/[A-Za-z0-9_+-]{1,32}){0,2}$`
)

func checkPersonal(p *api.Personal) error {
	if p == nil {
		return nil
	}
	invalid := func(value, what, next string) error {
		return problem.New(problem.Invalid, "in [personal]: %.100q is not %s", value, what).Next("%s", next)
	}
	isPackage := regexp.MustCompile(validPackage).MatchString
	switch bad := slices.IndexFunc(p.Packages, func(name string) bool { return !isPackage(name) }); {
	case len(p.Packages) > maxPackages:
		return problem.New(problem.Invalid, "in [personal]: %d packages are too many", len(p.Packages)).Next("name at most %d, or build a template", maxPackages)
	case bad >= 0:
		return invalid(p.Packages[bad], "the name of a package", `write each by itself, like packages = ["htop", "fzf"]`)
	case p.Shell != "" && !regexp.MustCompile(validShell).MatchString(p.Shell):
		return invalid(p.Shell, "a shell", `write its name or its path, like shell = "zsh"`)
	case p.TimeZone != "" && !regexp.MustCompile(validTimeZone).MatchString(p.TimeZone):
		return invalid(p.TimeZone, "a time zone", `write it like timezone = "Europe/Berlin", or "host"`)
	}
	_, toolsErr := parseTools(p.Tools)
	if err := cmp.Or(toolsErr, checkOnStart(p.OnStart)); err != nil {
		return fmt.Errorf("in [personal]: %w", err)
	}
	return nil
}

// withTimeZone sets TZ, in case the image does. The request's own TZ wins.
func withTimeZone(env map[string]string, p *api.Personal) map[string]string {
	if p == nil || p.TimeZone == "" {
		return env
	}
	all := map[string]string{"TZ": p.TimeZone}
	maps.Copy(all, env)
	return all
}

// addPersonalPackages gives the recipe's image with them, or as it is if they cannot be installed.
func (c *creation) addPersonalPackages(ctx context.Context, w *workspace, in recipe) *image.Image {
	p := in.req.Personal
	if p == nil {
		return in.base.Image
	}
	ifMissing := map[string]string{}
	isShell := func(tool string) bool { name, _, _ := strings.Cut(tool, "@"); return name == p.Shell }
	if p.Shell != "" && !slices.ContainsFunc(slices.Concat(p.Tools, in.req.Tools), isShell) {
		ifMissing[p.Shell] = path.Base(p.Shell)
	}
	if p.TimeZone != "" {
		ifMissing["/usr/share/zoneinfo/UTC"] = "tzdata"
	}
	// The image's own programs run, so only a template's are free of the workspace's rules.
	onBehalfOf := w
	if in.plan.Image == nil && in.req.Image == "" {
		onBehalfOf = nil
	}
	guest := api.CreateRequest{Driver: in.base.Driver.Name}
	img, err := c.images.builder(guest, onBehalfOf).AddPackages(ctx, in.base.Template, in.base.Image, p.Packages, ifMissing)
	if err == nil {
		return img
	}
	if ctx.Err() == nil {
		lines := strings.Split(err.Error(), "\n")
		progress.Notice(ctx, "your packages are left out: %s", strings.TrimSpace(lines[len(lines)-1]))
	}
	return in.base.Image
}

// personalize comes after the capture of a set-up, which therefore holds nobody's dotfiles and outlasts a change to them.
func (c *creation) personalize(ctx context.Context, w *workspace, in recipe) error {
	// A checkout has brought its identity. Only the owner's own commands have an environment.
	if env := caller.Env(ctx); in.repos.first() == nil && env != nil && in.req.Lease == "" {
		c.setGitIdentity(ctx, w, gitsync.HostIdentity(ctx, env))
	}
	p := in.req.Personal
	if p == nil {
		return nil
	}
	var hooks []hook.Hook
	add := func(name, user, script string, args ...string) {
		argv := slices.Concat(hook.Shell(script), []string{"sh"}, args)
		hooks = append(hooks, hook.Hook{Name: name, User: user, Optional: true, Commands: []hook.Command{{Argv: argv}}})
	}
	if p.TimeZone != "" {
		add("the change of time zone", "0:0", timeZoneScript, p.TimeZone)
	}
	if user, _, _ := strings.Cut(w.machine.Config.User, ":"); p.Shell != "" {
		add("the change of shell", "0:0", shellScript, p.Shell, cmp.Or(user, "root"))
	}
	if len(p.Dotfiles) > 0 {
		if err := c.supervisors.Unpack(ctx, w.dir, dotfilesStage, func(to io.Writer) error { return expandDotfiles(to, p.Dotfiles) }); err != nil {
			progress.Notice(ctx, "your dotfiles are left out: %v", err)
		} else {
			add("the installation of your dotfiles", "", dotfilesScript, dotfilesStage)
		}
	}
	if path.Base(p.Shell) == "zsh" {
		// Without that file, zsh greets each login with a questionnaire. The dotfiles must not find it in their way.
		add("the making of .zshrc", "", `[ -e ~/.zshrc ] || [ ! -w ~ ] || : >~/.zshrc`)
	}
	if err := c.supervisors.SetUp(ctx, w.dir, hook.Sequence{Hooks: hooks}); err != nil {
		return c.keepLog(ctx, w, err)
	}
	var onStart []hook.Sequence
	for _, command := range p.OnStart {
		onStart = append(onStart, hook.Sequence{Hooks: []hook.Hook{{
			Name: fmt.Sprintf("%s%.60q", personalOnStartName, command), Optional: true, Commands: []hook.Command{{Argv: hook.Shell(command)}},
		}}})
	}
	return c.keepLog(ctx, w, c.supervisors.OnStart(ctx, w.dir, onStart))
}

func expandDotfiles(to io.Writer, packed []byte) error {
	archive, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	n, err := io.Copy(to, io.LimitReader(archive, maxDotfiles+1))
	if n > maxDotfiles {
		return fmt.Errorf("they take more than %s", units.FormatSize(maxDotfiles))
	}
	return err
}
