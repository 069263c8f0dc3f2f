package envd

import (
	"cmp"
	"context"
	"io/fs"
	"math"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"sbx/pkg/api"
	"sbx/pkg/client"
)

const filesystemService = "/filesystem.Filesystem/"

func (s *Server) filesystemMethods() []connect.Method {
	return []connect.Method{
		unary(filesystemService+"Stat", s.stat),
		unary(filesystemService+"MakeDir", s.makeDirectory),
		unary(filesystemService+"Move", s.move),
		unary(filesystemService+"ListDir", s.listDirectory),
		unary(filesystemService+"Remove", s.remove),
		streaming(s, filesystemService+"WatchDir", watchReply{Keepalive: &empty{}}, s.watch),
		unary(filesystemService+"CreateWatcher", s.startWatch),
		unary(filesystemService+"GetWatcherEvents", s.pollWatch),
		unary(filesystemService+"RemoveWatcher", s.stopWatch),
	}
}

// files has root's rights, as programs for E2B expect: they write to /app or /code without naming a user.
// Whoever holds the sandbox's token could name root in any case.
func (box Sandbox) files() client.FileOptions {
	return client.FileOptions{User: box.User, Privileged: true}
}

// homeMark is what fromHome puts before a relative path. No caller would write it so, which lets it be taken off again.
const homeMark = "~/./"

// fromHome has a relative path start in the user's home, and not in the workspace's directory. An empty one is that directory.
func fromHome(path string) string {
	if path == "" || path == "~" || strings.HasPrefix(path, "/") || strings.HasPrefix(path, "~/") {
		return path
	}
	return homeMark + path
}

type pathRequest struct {
	Path  string `json:"path"`
	Depth uint32 `json:"depth"`
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

type entryReply struct {
	Entry *entry `json:"entry"`
}

type entriesReply struct {
	Entries []*entry `json:"entries,omitempty"`
}

// An entry has the type and the mode of what a link leads to.
type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func entryOf(info api.FileInfo) *entry {
	types := map[string]string{"file": "FILE_TYPE_FILE", "directory": "FILE_TYPE_DIRECTORY", "link": "FILE_TYPE_SYMLINK"}
	kinds := map[string]fs.FileMode{"directory": fs.ModeDir, "link": fs.ModeSymlink, "other": fs.ModeIrregular}
	e := &entry{
		Name: info.Name, Type: types[cmp.Or(info.TargetType, info.Type)], Path: info.Path, Size: info.SizeBytes,
		Mode: uint32(permissions(cmp.Or(info.TargetMode, info.Mode))), Permissions: (kinds[info.Type] | permissions(info.Mode)).String(),
		Owner: info.Owner, Group: info.Group, ModifiedTime: info.ModifiedAt.UTC(),
		IsSymlink: info.Type == "link", SymlinkTarget: info.Target, Metadata: info.Metadata,
	}
	if e.ModifiedTime.Year() < 1 { // which a client could not parse
		e.ModifiedTime = time.Time{}
	}
	return e
}

func permissions(octal string) fs.FileMode {
	bits, _ := strconv.ParseUint(octal, 8, 32) // a guest that garbles it gets 0
	return fs.FileMode(bits).Perm()
}

func (s *Server) stat(ctx context.Context, box Sandbox, req pathRequest) (entryReply, error) {
	info, err := s.client.StatFile(ctx, box.Workspace, fromHome(req.Path), box.files())
	return entryReply{entryOf(info)}, err
}

func (s *Server) makeDirectory(ctx context.Context, box Sandbox, req pathRequest) (entryReply, error) {
	info, err := s.client.MakeDirectory(ctx, box.Workspace, fromHome(req.Path), box.files())
	return entryReply{entryOf(info)}, err
}

func (s *Server) move(ctx context.Context, box Sandbox, req moveRequest) (entryReply, error) {
	if req.Destination == "" {
		return entryReply{}, invalid("the new path is empty")
	}
	info, err := s.client.MoveFile(ctx, box.Workspace, fromHome(req.Source), fromHome(req.Destination), box.files())
	return entryReply{entryOf(info)}, err
}

func (s *Server) listDirectory(ctx context.Context, box Sandbox, req pathRequest) (reply entriesReply, _ error) {
	all, err := s.client.ListTree(ctx, box.Workspace, fromHome(req.Path), int(min(max(req.Depth, 1), math.MaxInt32)), box.files())
	for _, info := range all {
		reply.Entries = append(reply.Entries, entryOf(info))
	}
	return reply, err
}

func (s *Server) remove(ctx context.Context, box Sandbox, req pathRequest) (empty, error) {
	err := s.client.RemoveFile(ctx, box.Workspace, fromHome(req.Path), true, box.files())
	if isNotFound(err) {
		err = nil
	}
	return empty{}, err
}
