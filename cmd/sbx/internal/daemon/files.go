package daemon

import (
	"io"
	"math"
	"strconv"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/internal/base/problem"
	"sbx/internal/proto/filecopy"
	"sbx/internal/state/audit"
	"sbx/pkg/api"
	"sbx/workspace"
)

func (d *daemon) fileRoutes() []handler {
	place := []openapi.Parameter{
		{Name: "path", Type: "string", Required: true, About: "A relative one starts in the checkout, and ~ is the home."},
		{Name: "user", Type: "string", About: "Act as this user, and not the template's."},
	}
	return []handler{
		sending(d, binaryType, nil, d.readFile).taking(place...).taking(openapi.Parameter{Name: "offset", Type: "integer", About: "How many bytes to skip."}).
			as("GET"+workspacePath+"/file", "readFile", "Read a file"),
		receiving(d, d.writeFile).taking(place...).taking(openapi.Parameter{Name: "mode", Type: "string", About: "Its permissions, in octal."}).
			as("PUT"+workspacePath+"/file", "writeFile", "Replace or make a file, whole or not at all, and the directories above it"),
		exchange(d, d.listFiles).taking(place...).taking(paging()...).as("GET"+workspacePath+"/files", "listFiles", "List a directory, by name"),
		upgrading(d, d.openCopy).as("POST"+workspacePath+"/copy", "openCopy", "Copy a tree in or out in a session, as a tar archive"),
	}
}

func (d *daemon) auditTransfer(workspace, user, path, how string) {
	audit.Of(d.home, workspace).Record(api.AuditEvent{Kind: api.AuditTransfer, User: user, Path: path, Detail: how})
}

func (d *daemon) readFile(c *call, w io.Writer) error {
	offset, err := c.number("offset", 0, math.MaxInt64)
	if err == nil {
		err = d.runHelper(c, api.ExecRequest{Argv: filecopy.ReadCommand(c.text("path"), offset), User: c.text("user")}, nil, w)
	}
	if err == nil {
		d.auditTransfer(c.name, c.text("user"), c.text("path"), "read")
	}
	return err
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

func (d *daemon) openCopy(c *call, req api.CopyRequest) (*workspace.Session, error) {
	session, err := d.workspaces.Exec(c.ctx, c.name, api.ExecRequest{Argv: filecopy.Command(req), User: req.User})
	if err == nil && req.Upload {
		d.auditTransfer(c.name, req.User, string(req.Path), "cp upload of "+string(req.Base))
	} else if err == nil {
		d.auditTransfer(c.name, req.User, string(req.Path), "cp download")
	}
	return session, err
}
