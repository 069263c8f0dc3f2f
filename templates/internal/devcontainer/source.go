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
	"sbx/internal/sys/host"
	"sbx/pkg/api"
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
	// Within is the directory of FS that the user named. Empty means the top.
	Within string
	// Path chooses the file within FS. Empty means the first in the usual places.
	Path string
	// Ignored says that no devcontainer.json applies, so that there is only the Compose project.
	Ignored bool
	// Compose is what the user has asked for. With absolute paths in it, there may be no FS.
	Compose api.Compose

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
	if project, ok := projectOf(file); ok {
		dir = project
	}
	s := Source{}
	// As a create would, it sees all of the repository that the directory is in.
	if s.Folder, s.Within = host.WorkingTree(dir); s.Within == "" || s.Within == "." {
		s.Folder, s.Within = dir, ""
	}
	if file != "" {
		s.Path = path.Join(s.Within, strings.TrimPrefix(strings.TrimPrefix(file, dir), "/"))
	}
	s.FS, s.Name, s.Origin = os.DirFS(s.Folder), filepath.Base(s.Folder), s.Folder
	return s, nil
}

// projectOf gives the directory that a file describes, if the file is in one of its usual places.
func projectOf(file string) (dir string, ok bool) {
	switch dir = path.Dir(file); {
	case path.Base(dir) == usualDir:
		return path.Dir(dir), true
	case path.Base(path.Dir(dir)) == usualDir:
		return path.Dir(path.Dir(dir)), true
	}
	return dir, path.Base(file) == "."+usualName
}

// Find lists the files of the directory that the user named, or else of the nearest above it that has any.
func (s Source) Find() []string {
	for dir := path.Join("/", s.Within); ; dir = path.Dir(dir) {
		if found := findIn(s.FS, dir[1:]); len(found) > 0 || dir == "/" {
			return found
		}
	}
}

// findIn lists the files in the places that the specification names, in its order of precedence.
func findIn(tree fs.FS, dir string) (found []string) {
	places := []string{path.Join(dir, usualDir, usualName), path.Join(dir, "."+usualName)}
	entries, _ := fs.ReadDir(tree, path.Join(dir, usualDir)) // most repositories have none
	for _, e := range entries {
		places = append(places, path.Join(dir, usualDir, e.Name(), usualName))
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
	return hostPlace(filepath.Join(c.localFolder(), inside))
}

func hostPlace(name string) place {
	return place{tree: os.DirFS(filepath.Dir(name)), name: filepath.Base(name), host: name}
}

// localFolder is the top of the repository. A remote repository has no folder on
// the host, so its usual one in the guest stands in.
func (c *Config) localFolder() string {
	if c.source.Folder != "" {
		return c.source.Folder
	}
	return fmt.Sprintf("%s/%s", workspaces, c.source.Name)
}
