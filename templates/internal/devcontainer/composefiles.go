package devcontainer

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

// composeFiles decides what a Compose project may read and bind: the repository, the files
// on the host that the user named, and with trust the rest of the host.
type composeFiles struct {
	config *Config
	// named are the user's own files and directories, by their real paths.
	named []string
	// opened are the directories of those, unless the repository has a say in the project.
	opened []string
	copies []Copy
}

// inRepository gives a path's name in the repository, if it is there.
func (f *composeFiles) inRepository(name string) (string, bool) {
	inside, err := filepath.Rel(f.config.localFolder(), name)
	return inside, f.config.source.FS != nil && err == nil && filepath.IsLocal(inside)
}

// onHost reports whether the project may have the host's file of that name.
func (f *composeFiles) onHost(name string) bool {
	source := f.config.source
	if _, inside := f.inRepository(name); inside || source.Trust {
		return source.Trust && (source.Folder != "" || !inside)
	}
	if real, err := filepath.EvalSymlinks(name); err == nil {
		name = real
	}
	return slices.ContainsFunc(f.opened, func(dir string) bool { return holds(dir, name) })
}

func (f *composeFiles) isNamed(name string) bool {
	usual, _ := path.Match("*compose*.y*ml", path.Base(name))
	return usual && slices.Contains(f.named, path.Dir(name)) || slices.Contains(f.named, name)
}

// uncommitted reports whether the host's working tree has a plain file that the commit lacks.
func (f *composeFiles) uncommitted(name string) bool {
	inside, ok := f.inRepository(name)
	if !ok || f.config.source.Folder == "" {
		return false
	}
	_, inCommit := fs.Lstat(f.config.source.FS, inside)
	// The tree may be a stranger's upload, whose links must not tell what else the host has.
	real, _ := filepath.EvalSymlinks(name)
	folder, _ := filepath.EvalSymlinks(f.config.source.Folder)
	if !f.config.source.Trust && (real == "" || !holds(folder, real)) {
		return false
	}
	info, err := os.Stat(name)
	return errors.Is(inCommit, fs.ErrNotExist) && err == nil && info.Mode().IsRegular()
}

func (f *composeFiles) place(name string) (place, error) {
	inside, committed := f.inRepository(name)
	if committed {
		// What is kept out of git, as .env often is, can only come from the host.
		if _, err := fs.Lstat(f.config.source.FS, inside); !errors.Is(err, fs.ErrNotExist) || !f.onHost(name) {
			return place{tree: f.config.source.FS, name: inside}, nil
		}
	}
	if !f.onHost(name) {
		return place{}, problem.New(problem.Invalid, "%.200q is outside the project", name).Next("pass --trust if the project may read the host's files")
	}
	return hostPlace(name), nil
}

// composePlace is place for what may be one of the Compose files, which are read but give no right to their directory.
func (f *composeFiles) composePlace(name string) (place, error) {
	if f.isNamed(name) {
		return hostPlace(name), nil
	}
	return f.place(name)
}

const readFromHost = "pass --trust to read the host's, or commit it"

func (f *composeFiles) Read(name string) (string, error) {
	p, err := f.composePlace(name)
	if err != nil {
		return "", err
	}
	if p.host != "" || !f.uncommitted(name) {
		return readText(p.tree, p.name, f.Title(name))
	}
	// These are looked for and not asked for, so nothing else would tell of them.
	if base := path.Base(name); base == ".env" || strings.Contains(base, ".override.") {
		f.config.notes.warn(f.Title(name) + " is not in the commit, so it is not read; " + readFromHost)
	}
	return "", problem.New(problem.NotFound, "%s is not in the commit", f.Title(name)).Next(readFromHost)
}

func (f *composeFiles) IsDir(name string) bool {
	p, err := f.composePlace(name)
	if err != nil {
		return false
	}
	info, err := fs.Stat(p.tree, p.name)
	return err == nil && info.IsDir()
}

func (f *composeFiles) Title(name string) string {
	if inside, ok := f.inRepository(name); ok {
		return inside
	}
	return name
}

// bind gives the guest's path for what a service binds. What is not in the checkout is copied in, once.
func (f *composeFiles) bind(ctx context.Context, name, scratch string) (inGuest, whyNot string, _ error) {
	inGuest = path.Join(agentproto.ComposeDir, "host", name)
	switch inside, committed := f.inRepository(name); {
	case committed && !f.uncommitted(name):
		return path.Join(f.config.checkout, inside), "", nil
	case path.Base(name) == "docker.sock":
		return "", "a workspace cannot reach the host's Docker", nil
	case !f.onHost(name):
		return "", "the host's " + name + " needs --trust", nil
	}
	source, err := filepath.EvalSymlinks(name)
	if errors.Is(err, fs.ErrNotExist) {
		source = name
	}
	// With no repository, the project's directory takes the place of a checkout.
	if f.config.source.FS == nil && holds(f.opened[0], source) {
		inGuest = path.Join(f.config.checkout, strings.TrimPrefix(source, f.opened[0]))
	}
	if errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(f.copies, func(c Copy) bool { return holds(c.target, inGuest) }) {
		return inGuest, "", nil
	}
	c, err := copyOf(ctx, name, inGuest, scratch)
	if errors.Is(err, errNothingToCopy) {
		return "", "the host has no file or directory at " + name, nil
	}
	f.copies = append(f.copies, c)
	return inGuest, "", err
}
