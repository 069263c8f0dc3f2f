package daemon

import (
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/filecopy"
	"sbx/internal/state/audit"
	"sbx/internal/sys/streams"
	"sbx/pkg/api"
	"sbx/workspace"
)

func (d *daemon) fileRoutes() []handler {
	place := []openapi.Parameter{
		{Name: "path", Type: "string", Required: true, About: "A relative one starts in the checkout, and ~ is the home."},
		{Name: "user", Type: "string", About: "Act as this user, and not the template's."},
	}
	reach := append(slices.Clip(place), flag("privileged", "Act with root's rights. The user gives only the home, and the owner of what is made."))
	return []handler{
		sending(d, binaryType, nil, d.readFile).taking(reach...).taking(openapi.Parameter{Name: "offset", Type: "integer", About: "How many bytes to skip."}).
			as("GET"+workspacePath+"/file", "readFile", "Read a file"),
		receiving(d, d.writeFile).taking(place...).taking(openapi.Parameter{Name: "mode", Type: "string", About: "Its permissions, in octal."}).
			as("PUT"+workspacePath+"/file", "writeFile", "Replace or make a file, whole or not at all, and the directories above it"),
		exchange(d, d.listFiles).taking(place...).taking(paging()...).as("GET"+workspacePath+"/files", "listFiles", "List a directory, by name"),
		receiving(d, d.storeFile).taking(reach...).taking(openapi.Parameter{Name: "metadata", Type: "string", About: "A JSON object of strings, which replaces the file's metadata."}).
			as("POST"+workspacePath+"/file", "storeFile", "Write into a file as a program would, without a flush, and describe it"),
		exchange(d, func(c *call, _ none) (api.FileInfo, error) {
			return askFiles[api.FileInfo](d, c, agentproto.FileCall{Op: agentproto.FileStat}, nil)
		}).taking(reach...).as("GET"+workspacePath+"/file/info", "statFile", "Describe a file, a directory or a link"),
		exchange(d, func(c *call, _ none) (none, error) {
			return askFiles[none](d, c, agentproto.FileCall{Op: agentproto.FileRemove, Recursive: c.flag("recursive")}, nil)
		}).taking(reach...).taking(flag("recursive", "Delete a directory with all that is in it.")).as("DELETE"+workspacePath+"/file", "removeFile", "Delete a file, a link or a directory"),
		exchange(d, func(c *call, _ none) (api.FileInfo, error) {
			return askFiles[api.FileInfo](d, c, agentproto.FileCall{Op: agentproto.FileMove}, nil)
		}).taking(reach...).taking(openapi.Parameter{Name: "to", Type: "string", Required: true, About: "Its new path. A file that is there is replaced."}).
			as("POST"+workspacePath+"/file/move", "moveFile", "Rename a file or a directory, and make the directories above its new path"),
		exchange(d, func(c *call, _ none) (api.FileInfo, error) {
			return askFiles[api.FileInfo](d, c, agentproto.FileCall{Op: agentproto.FileMakeDirectory}, nil)
		}).taking(reach...).as("POST"+workspacePath+"/directories", "makeDirectory", "Make a directory, and those above it"),
		exchange(d, d.listTree).taking(reach...).taking(openapi.Parameter{Name: "depth", Type: "integer", About: "How many levels to list; by default 1."}).
			as("GET"+workspacePath+"/tree", "listTree", "Describe all that is under a directory, each directory before its entries"),

		following(d, d.watchFiles).taking(reach...).as("POST"+workspacePath+"/changes", "watchFiles", "Stream the changes under a directory"),
		exchange(d, func(c *call, req api.WatchRequest) (api.Watch, error) {
			return askFiles[api.Watch](d, c, agentproto.FileCall{Op: agentproto.WatchStart, Recursive: req.Recursive, Describe: req.Describe}, nil)
		}).taking(reach...).as("POST"+workspacePath+"/watches", "startWatch", "Have the guest keep the changes under a directory"),
		exchange(d, func(c *call, _ none) ([]api.FileEvent, error) {
			return askFiles[[]api.FileEvent](d, c, agentproto.FileCall{Op: agentproto.WatchPoll, Watch: c.PathValue("id")}, nil)
		}).as("POST"+workspacePath+"/watches/{id}/poll", "pollWatch", "Take the changes that a watch has kept"),
		exchange(d, func(c *call, _ none) (none, error) {
			return askFiles[none](d, c, agentproto.FileCall{Op: agentproto.WatchStop, Watch: c.PathValue("id")}, nil)
		}).as("DELETE"+workspacePath+"/watches/{id}", "stopWatch", "End a watch"),

		upgrading(d, d.openCopy).as("POST"+workspacePath+"/copy", "openCopy", "Copy a tree in or out in a session, as a tar archive"),
	}
}

func (d *daemon) auditTransfer(workspace, user, path, how string) {
	audit.Of(d.home, workspace).Record(api.AuditEvent{Kind: api.AuditTransfer, User: user, Path: path, Detail: how})
}

func (d *daemon) readFile(c *call, reply io.Writer) error {
	// Each write is a chunk of HTTP, which costs several system calls here, and again in a node and a router.
	w := streams.Gather(reply)
	defer w.Close()
	offset, err := c.number("offset", 0, math.MaxInt64)
	if err == nil {
		err = d.runHelper(c, fileCall(c, agentproto.FileCall{Op: agentproto.FileRead, Offset: offset}), nil, w)
	}
	if errors.Is(err, errOlderAgent) && !c.flag("privileged") {
		err = d.runHelper(c, api.ExecRequest{Argv: filecopy.ReadCommand(c.text("path"), offset), User: c.text("user")}, nil, w)
	}
	if err != nil {
		return err
	}
	d.auditTransfer(c.name, c.text("user"), c.text("path"), "read")
	return w.Close()
}

func (d *daemon) writeFile(c *call) (none, error) {
	mode := c.text("mode")
	if _, err := strconv.ParseUint(mode, 8, 9); err != nil && mode != "" {
		return none{}, problem.New(problem.Invalid, "%.40q is not a file's permissions", mode).Next("write them like 644 or 0755")
	}
	contents := filecopy.Framed(c.Body)
	defer contents.Close()
	err := d.runHelper(c, api.ExecRequest{Argv: filecopy.WriteCommand(c.text("path"), mode), User: c.text("user")}, contents, nil)
	if err == nil {
		d.auditTransfer(c.name, c.text("user"), c.text("path"), "write")
	}
	return none{}, err
}

func (d *daemon) listFiles(c *call, _ none) ([]api.File, error) {
	offset, limit, err := c.page()
	if err != nil {
		return nil, err
	}
	return askAgent[[]api.File](d, c, api.ExecRequest{Argv: filecopy.ListCommand(c.text("path"), offset, limit), User: c.text("user")})
}

func (d *daemon) storeFile(c *call) (api.FileInfo, error) {
	store := agentproto.FileCall{Op: agentproto.FileStore}
	if text := c.text("metadata"); text != "" && json.Unmarshal([]byte(text), &store.Metadata) != nil {
		return api.FileInfo{}, problem.New(problem.Invalid, "metadata=%.40q is not a JSON object of strings", text).Next(`write it like {"author": "me"}`)
	}
	if err := agentproto.CheckMetadata(store.Metadata); err != nil {
		return api.FileInfo{}, err
	}
	contents := filecopy.Framed(c.Body)
	defer contents.Close()
	info, err := askFiles[api.FileInfo](d, c, store, contents)
	if err == nil {
		d.auditTransfer(c.name, c.text("user"), c.text("path"), "write")
	}
	return info, err
}

func (d *daemon) listTree(c *call, _ none) ([]api.FileInfo, error) {
	depth, err := c.number("depth", 1, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	return askFiles[[]api.FileInfo](d, c, agentproto.FileCall{Op: agentproto.FileTree, Depth: int(depth)}, nil)
}

// fileCall completes a call from the request's parameters.
func fileCall(c *call, call agentproto.FileCall) api.ExecRequest {
	call.Privileged = c.flag("privileged")
	var paths []string
	for _, name := range []string{"path", "to"} {
		if path := c.text(name); path != "" {
			paths = append(paths, path)
		}
	}
	return api.ExecRequest{Argv: call.Argv(paths...), User: c.text("user")}
}

// askFiles has no time limit, since a file or a tree may be of any size.
func askFiles[Answer any](d *daemon, c *call, call agentproto.FileCall, stdin io.Reader) (answer Answer, err error) {
	text := &termtext.Clip{Head: agentproto.MaxFileAnswer}
	if err := d.runHelper(c, fileCall(c, call), stdin, text); err != nil {
		return answer, err
	}
	if json.Unmarshal(text.Start(), &answer) != nil {
		return answer, garbled(c.name)
	}
	return answer, nil
}

func (d *daemon) openCopy(c *call, req api.CopyRequest) (*workspace.Session, error) {
	session, err := d.workspaces.Exec(c.ctx, c.name, api.ExecRequest{Argv: filecopy.Command(req), User: req.User})
	if err == nil && req.Upload {
		d.auditTransfer(c.name, req.User, string(req.Path), "cp upload of "+string(req.Base))
	} else if err == nil {
		d.auditTransfer(c.name, req.User, string(req.Path), "cp download")
	}
	return session, err
}
