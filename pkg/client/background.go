package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"sbx/pkg/api"
)

// StartProcess runs a command in the background, waking the workspace if need be.
func (c *Client) StartProcess(ctx context.Context, name string, req api.ProcessRequest) (api.Process, error) {
	return call[api.Process](ctx, c, http.MethodPost, workspacePath(name, "/processes"), req)
}

// Processes lists a workspace's background commands, those that have ended too. It wakes the workspace.
func (c *Client) Processes(ctx context.Context, name string) ([]api.Process, error) {
	return call[[]api.Process](ctx, c, http.MethodGet, workspacePath(name, "/processes"), nil)
}

// ProcessesInFull is Processes with all of each one's arguments, and its variables and directory.
func (c *Client) ProcessesInFull(ctx context.Context, name string) ([]api.Process, error) {
	return call[[]api.Process](ctx, c, http.MethodGet, workspacePath(name, "/processes?full=true"), nil)
}

// FindProcess describes the latest background command with a PID, or with a tag if pid is 0.
func (c *Client) FindProcess(ctx context.Context, name string, pid int, tag string) (api.Process, error) {
	return call[api.Process](ctx, c, http.MethodGet, workspacePath(name, "/processes/find?pid="+strconv.Itoa(pid)+"&tag="+url.QueryEscape(tag)), nil)
}

// SendInput writes to a background command's input or terminal, and returns once all is written.
func (c *Client) SendInput(ctx context.Context, name string, id int, input io.Reader) error {
	_, err := stream[struct{}](ctx, c, request{method: http.MethodPost, path: workspacePath(name, "/processes/"+strconv.Itoa(id)+"/input"), upload: input})
	return err
}

// CloseInput ends a background command's input.
func (c *Client) CloseInput(ctx context.Context, name string, id int) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, workspacePath(name, "/processes/"+strconv.Itoa(id)+"/input?close=true"), nil)
	return err
}

// ResizeProcess changes the size of a background command's terminal.
func (c *Client) ResizeProcess(ctx context.Context, name string, id int, cols, rows uint16) error {
	_, err := call[api.Process](ctx, c, http.MethodPost, workspacePath(name, "/processes/"+strconv.Itoa(id)+"/resize"), api.TTY{Cols: cols, Rows: rows})
	return err
}

// Attach gives a background command's output from the oldest that is kept, and then as it comes.
// The caller must call Wait. Canceling ctx leaves the command running.
func (c *Client) Attach(ctx context.Context, name string, id int) (*Process, error) {
	return c.openProcess(ctx, name, "/processes/"+strconv.Itoa(id)+"/attach", nil)
}

// SignalProcess sends a signal, named as "TERM" or "KILL", to a background command's process group.
func (c *Client) SignalProcess(ctx context.Context, name string, id int, signal string) error {
	_, err := call[api.Process](ctx, c, http.MethodPost, workspacePath(name, "/processes/"+strconv.Itoa(id)+"/signal"), api.SignalRequest{Signal: signal})
	return err
}

// ProcessOutput gives what a background command has printed from offset on. It does not wait for more.
func (c *Client) ProcessOutput(ctx context.Context, name string, id int, offset int64) (api.ProcessOutput, error) {
	return call[api.ProcessOutput](ctx, c, http.MethodGet, workspacePath(name, "/processes/"+strconv.Itoa(id)+"/log?offset="+strconv.FormatInt(offset, 10)), nil)
}

// KillProcess ends a background command or a session with all that it started, and waits for that.
// What outlasts SIGTERM by 10 seconds gets SIGKILL.
func (c *Client) KillProcess(ctx context.Context, name string, id int) (api.Process, error) {
	return call[api.Process](ctx, c, http.MethodPost, workspacePath(name, "/processes/"+strconv.Itoa(id)+"/kill"), nil)
}

// OpenSession starts req on a terminal that outlives its clients, unless a session of that name runs already.
func (c *Client) OpenSession(ctx context.Context, name, session string, req api.ExecRequest) (api.Process, error) {
	return call[api.Process](ctx, c, http.MethodPost, workspacePath(name, "/sessions/"+segment(session)), req)
}

// AttachSession is OpenSession, and then gives the session's scrollback and joins its terminal. The caller must
// call Wait. Canceling ctx leaves the session running, and so does the end of the input, at which Wait gives code 0.
func (c *Client) AttachSession(ctx context.Context, name, session string, req api.ExecRequest) (*Process, error) {
	return c.openProcess(ctx, name, "/sessions/"+segment(session)+"/attach", req)
}
