// Package debian builds the root file system of the default template with mmdebstrap.
package debian

import (
	"context"
	"embed"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"sbx/internal/base/image"
	"sbx/templates/internal/apt"
	"sbx/templates/internal/store"
)

// TarFile is the one file of a build.
const TarFile = "root.tar"

// packages come on top of apt and Debian's essential set, which has bash and service.
const packages = "bash-completion,ca-certificates,curl,git,git-lfs,iproute2,jq,kmod,less,mount,nano,netbase,openssh-client," +
	"passwd,patch,procps,ripgrep,rsync,sudo,tmux,tzdata,unzip,vim-tiny,wget,xz-utils"

// recipe is mmdebstrap's hook directory, with the files that the hooks install.
//
//go:embed recipe
var recipe embed.FS

// Config says how commands run in the template.
func Config() image.Config {
	return image.Config{
		User:    "dev",
		Workdir: "/workspace",
		Env:     []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"},
	}
}

// Recipe describes the build. An edit to any embedded file makes it a new one.
func Recipe() store.Recipe {
	_, hooks := store.Embedded(recipe, "recipe")
	inputs := append([]string{apt.Release, runtime.GOARCH, packages}, hooks...)
	return store.Recipe{Kind: "base", Inputs: inputs, Title: "the base template", Build: build}
}

// Check says what the host lacks for the build.
func Check(ctx context.Context) error {
	if err := apt.CheckHost(); err != nil {
		return err
	}
	if _, err := store.ScratchParent(); err != nil {
		return err
	}
	// Any version will do to try the namespace.
	path, fit := hostMmdebstrap(ctx)
	if !fit {
		if err := checkPerl(ctx); err != nil {
			return err
		}
	}
	_, err := chooseMode(ctx, path)
	return err
}

func build(ctx context.Context, job *store.Job) (err error) {
	if err := apt.CheckHost(); err != nil {
		return err
	}
	scratch, err := job.Scratch()
	if err != nil {
		return err
	}
	mmdebstrap, err := findMmdebstrap(ctx, job, scratch)
	if err != nil {
		return err
	}
	mode, err := chooseMode(ctx, mmdebstrap)
	if err != nil {
		return err
	}
	settings, err := apt.FromHost(ctx, scratch)
	if err != nil {
		return err
	}
	hooks := filepath.Join(scratch, "recipe")
	if err := writeRecipe(hooks); err != nil {
		return err
	}
	tar, err := os.Create(job.Path(TarFile))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tar.Close()) }()

	cmd := exec.Command(mmdebstrap, "--verbose", "--mode="+mode.name, "--variant=apt", "--format=tar",
		`--customize-hook=printf %s "$SBX_APT_SOURCES" >"$1/etc/apt/sources.list"`,
		"--include="+packages, "--hook-dir="+hooks, "--skip=cleanup/apt,check/signed-by", apt.Release, "-", "-")
	cmd.Stdin, cmd.Stdout = strings.NewReader(settings.Sources), tar
	// Passwords travel in the environment, which other users cannot read.
	cmd.Env = append(settings.Env, "SBX_APT_CONFIG="+settings.Config, "SBX_APT_AUTH="+settings.Auth, "SBX_APT_SOURCES="+settings.GuestSources)
	cmd.Dir, cmd.SysProcAttr = scratch, mode.attr
	return apt.Run(ctx, job, cmd, "Building the base template (first use only)")
}

// writeRecipe copies the recipe to dir, open to the subordinate IDs whatever the umask.
func writeRecipe(dir string) error {
	files, err := fs.Sub(recipe, "recipe")
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, files); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if d.IsDir() || filepath.Ext(path) == ".sh" {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}
