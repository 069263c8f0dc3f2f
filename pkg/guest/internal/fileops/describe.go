package fileops

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/filecopy"
	"sbx/pkg/api"
)

// maxTree bounds a listing, which the agent holds in the guest's memory.
const maxTree = 100_000

func (a Actor) describe(name string) (api.FileInfo, error) {
	info, err := lstat(name)
	if err != nil {
		return api.FileInfo{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	about := api.FileInfo{File: filecopy.Describe(info), Path: name, Owner: a.UserName(stat.Uid), Group: a.GroupName(stat.Gid)}
	if info.Mode()&fs.ModeSymlink != 0 {
		if about.Target, err = filepath.EvalSymlinks(name); err != nil {
			about.Target, _ = os.Readlink(name) // it may have just gone
		} else if info, err := os.Stat(name); err == nil {
			target := filecopy.Describe(info)
			about.TargetType, about.TargetMode = target.Type, target.Mode
		}
	}
	about.Metadata = readMetadata(name)
	return about, nil
}

// Tree describes what is under a directory. It lists, but does not enter, links and directories that the actor may not read.
func (a Actor) Tree(ctx context.Context, root string, depth int) ([]api.FileInfo, error) {
	all := []api.FileInfo{}
	var walk func(dir string, depth int) error
	walk = func(dir string, depth int) error {
		entries, err := os.ReadDir(dir)
		if err != nil && dir == root {
			return err
		}
		for _, entry := range entries {
			about, err := a.describe(path.Join(dir, entry.Name()))
			if err != nil {
				continue // it has just gone
			}
			if all = append(all, about); len(all) > maxTree {
				return problem.New(problem.Conflict, "%s has more than %d entries to that depth", root, maxTree).Next("list fewer levels, or a directory below it")
			}
			if about.Type == "directory" && depth > 1 {
				if err := walk(about.Path, depth-1); err != nil {
					return err
				}
			}
		}
		return ctx.Err()
	}
	err := a.Do(func() error {
		if err := checkDirectory(root); err != nil {
			return err
		}
		return walk(root, depth)
	})
	return all, err
}

func checkDirectory(name string) error {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return problem.New(problem.NotFound, "%s does not exist", name).Next("check the path")
	case err == nil && !info.IsDir():
		return problem.New(problem.Conflict, "%s is not a directory", name).Next("name a directory")
	}
	return err
}

// metadataKeys is empty where a file system has no extended attributes.
func metadataKeys(list func(buffer []byte) (int, error)) (keys []string) {
	for name := range strings.SplitSeq(sized(list), "\x00") {
		if key, ours := strings.CutPrefix(name, agentproto.MetadataPrefix); ours {
			keys = append(keys, key)
		}
	}
	return keys
}

// sized asks for a value's length, and then for the value.
func sized(get func(buffer []byte) (int, error)) string {
	size, err := get(nil)
	if err != nil || size == 0 {
		return ""
	}
	buffer := make([]byte, size)
	if size, err = get(buffer); err != nil {
		return ""
	}
	return string(buffer[:size])
}

func readMetadata(name string) map[string]string {
	keys := metadataKeys(func(b []byte) (int, error) { return unix.Listxattr(name, b) })
	if len(keys) == 0 {
		return nil
	}
	metadata := map[string]string{}
	for _, key := range keys {
		metadata[key] = sized(func(b []byte) (int, error) { return unix.Getxattr(name, agentproto.MetadataPrefix+key, b) })
	}
	return metadata
}

func replaceMetadata(f *os.File, metadata map[string]string) error {
	fd := int(f.Fd())
	for _, key := range metadataKeys(func(b []byte) (int, error) { return unix.Flistxattr(fd, b) }) {
		if err := unix.Fremovexattr(fd, agentproto.MetadataPrefix+key); err != nil && !errors.Is(err, unix.ENODATA) {
			return &fs.PathError{Op: "clear the metadata of", Path: f.Name(), Err: err}
		}
	}
	for key, value := range metadata {
		if err := unix.Fsetxattr(fd, agentproto.MetadataPrefix+key, []byte(value), 0); err != nil {
			return &fs.PathError{Op: "set the metadata of", Path: f.Name(), Err: err}
		}
	}
	return nil
}
