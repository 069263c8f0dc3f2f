package devcontainer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"sbx/internal/base/problem"
	"sbx/internal/base/textfile"
)

const (
	usualDir  = ".devcontainer"
	usualName = "devcontainer.json"
)

// A Source is a repository that may hold a devcontainer.json.
type Source struct {
	// FS is its tree. Nothing outside that is read without Trust.
	FS fs.FS
	// Name is the name of its directory.
	Name string
	// Origin tells it from other repositories.
	Origin string
	// Folder is its working tree on the host. It is empty if there is none.
	Folder string
	// Path chooses the file within FS. Empty means the first in the usual places.
	Path string

	// Trust opens the host's files and Env to it, and lets it run initializeCommand.
	Trust bool
	Env   map[string]string
}

// OnHost gives the source for a file, or for a directory that holds one.
func OnHost(name string) (Source, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return Source{}, err
	}
	info, err := os.Stat(name)
	if err != nil {
		return Source{}, problem.New(problem.NotFound, "cannot read %s: %w", name, errors.Unwrap(err)).Next("name a devcontainer.json, or a repository that has one")
	}
	dir, file := name, ""
	if !info.IsDir() {
		dir, file = filepath.Dir(name), name
	} else if _, err := os.Stat(filepath.Join(name, usualName)); err == nil {
		file = filepath.Join(name, usualName)
	}
	if above := filepath.Dir(dir); file != "" && filepath.Base(dir) == usualDir {
		dir = above
	} else if file != "" && filepath.Base(above) == usualDir {
		dir = filepath.Dir(above)
	}
	return Source{
		FS: os.DirFS(dir), Name: filepath.Base(dir), Origin: dir, Folder: dir,
		Path: strings.TrimPrefix(strings.TrimPrefix(file, dir), "/"),
	}, nil
}

// Find lists the files in the places that the specification names, in its order of precedence.
func Find(tree fs.FS) (found []string) {
	places := []string{usualDir + "/" + usualName, "." + usualName}
	entries, _ := fs.ReadDir(tree, usualDir) // most repositories have none
	for _, e := range entries {
		places = append(places, path.Join(usualDir, e.Name(), usualName))
	}
	for i, place := range places {
		// A link that leads nowhere is found, so that reading it says what is wrong.
		_, err := fs.Lstat(tree, place)
		if err == nil || i == 0 && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			found = append(found, place)
		}
	}
	return found
}

// readText reads the file name of tree, which the user knows as title.
func readText(tree fs.FS, name, title string) (string, error) {
	f, err := tree.Open(name)
	if err == nil {
		defer f.Close()
		var data []byte
		if data, err = io.ReadAll(io.LimitReader(f, textfile.MaxBytes+1)); err == nil {
			return textfile.Decode(data, title)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", problem.New(problem.NotFound, "there is no %s", title).Next("check the path, and that the file is committed")
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	}
	return "", problem.New(problem.Invalid, "cannot read %s: %w", title, err).Next("make it a plain file inside the repository")
}

// A place is a file or a directory that the configuration names.
type place struct {
	tree fs.FS
	name string // within tree
	// host is its path, if it is outside the repository.
	host string
}

func (p place) String() string {
	if p.host != "" {
		return p.host
	}
	return p.name
}

// locate finds a path that is relative to the devcontainer.json. Where it may
// not be read, that becomes a refusal of n.
func (c *Config) locate(n *node, name string) place {
	name = strings.ReplaceAll(name, `\`, "/") // as written on Windows
	inside := path.Join(path.Dir(c.path), name)
	if path.IsAbs(name) {
		inside, _ = filepath.Rel(c.localFolder(), name) // both are absolute
	}
	switch {
	case filepath.IsLocal(inside):
		return place{tree: c.source.FS, name: inside}
	case !c.source.Trust:
		n.refuse("pass --trust if the repository may read the host's files", "leads out of the repository, to %.200q", name)
	case c.source.Folder == "" && !path.IsAbs(name):
		n.refuse("clone it on the host, and pass that path as --repo", "leads out of a repository that has no folder on this host")
	}
	host := filepath.Join(c.localFolder(), inside)
	return place{tree: os.DirFS(filepath.Dir(host)), name: filepath.Base(host), host: host}
}

// localFolder is ${localWorkspaceFolder}. A remote repository has no folder on
// the host, so its usual one in the guest stands in.
func (c *Config) localFolder() string {
	if c.source.Folder != "" {
		return c.source.Folder
	}
	return fmt.Sprintf("%s/%s", workspaces, c.source.Name)
}
