package lfs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"

	"sbx/gitsync/internal/hostgit"
	"sbx/gitsync/internal/remote"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
)

// MediaType is that of the batch API.
const MediaType = "application/vnd.git-lfs+json"

const maxAnswer = 1 << 20

// A Batch is the request and the answer of the batch API.
type Batch struct {
	Operation string   `json:"operation,omitempty"`
	Objects   []Object `json:"objects"`
}

// An Object is a file in a [Batch].
type Object struct {
	Pointer
	Authenticated bool              `json:"authenticated,omitempty"`
	Actions       map[string]Action `json:"actions,omitempty"`
	Error         *struct {
		Code int `json:"code"`
	} `json:"error,omitempty"`
}

// An Action is a request that the server asks for.
type Action struct {
	Href   string            `json:"href"`
	Header map[string]string `json:"header,omitempty"`
}

// A Client is a repository's server for large files. It may be used by several goroutines.
type Client struct {
	remote *remote.Remote
	// explicit says that the remote is the server itself, and not a repository.
	explicit bool
	dir      string
	http     *http.Client

	mu        sync.Mutex
	endpoints map[string]Action // by operation
}

// New gives a client that keeps files in dir, until ctx ends.
func New(ctx context.Context, r *remote.Remote, explicit bool, dir string) *Client {
	c := &Client{remote: r, explicit: explicit, dir: dir, endpoints: map[string]Action{}}
	c.http = c.newHTTP(ctx)
	return c
}

// Download gives the path of a file on the host.
func (c *Client) Download(ctx context.Context, p Pointer) (string, error) {
	if p.IsIn(c.dir) {
		return p.Path(c.dir), nil
	}
	missing := problem.New(problem.NotFound, "%s does not have it", c.remote.Address.Public)
	if c.remote.Local != nil {
		return "", missing
	}
	actions, err := c.batch(ctx, "download", p)
	if err != nil {
		return "", err
	} else if actions["download"].Href == "" {
		return "", missing
	}
	return p.Path(c.dir), c.do(ctx, http.MethodGet, actions["download"], nil, 0, func(body io.Reader) error { return p.Save(c.dir, body) })
}

// Upload passes a file on to the server. It rests in scratch meanwhile.
func (c *Client) Upload(ctx context.Context, p Pointer, content io.Reader, scratch string) error {
	if c.remote.Local != nil {
		return p.Save(c.dir, content)
	}
	if err := p.Save(scratch, content); err != nil {
		return err
	}
	actions, err := c.batch(ctx, "upload", p)
	if err != nil || actions["upload"].Href == "" { // then the server has it
		return err
	}
	f, err := os.Open(p.Path(scratch))
	if err != nil {
		return err
	}
	defer f.Close()
	if err := c.do(ctx, http.MethodPut, actions["upload"], f, p.Size, nil); err != nil || actions["verify"].Href == "" {
		return err
	}
	return c.post(ctx, actions["verify"], p, nil)
}

func (c *Client) batch(ctx context.Context, operation string, p Pointer) (map[string]Action, error) {
	var answer Batch
	var endpoint Action
	var err error
	// As git does, it asks the helpers only when the server wants a password.
	for _, withHelpers := range []bool{false, true} {
		if endpoint, err = c.endpoint(ctx, operation, withHelpers); err != nil {
			return nil, err
		}
		err = c.post(ctx, Action{endpoint.Href + "/objects/batch", endpoint.Header}, Batch{operation, []Object{{Pointer: p}}}, &answer)
		if !errors.Is(err, statusError(http.StatusUnauthorized)) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if len(answer.Objects) != 1 {
		return nil, problem.New(problem.Unavailable, "the server did not answer for it")
	}
	object := answer.Objects[0]
	if object.Error != nil {
		return nil, problem.New(problem.Unavailable, "%w", statusError(object.Error.Code))
	}
	for name, action := range object.Actions {
		if sameSite(action.Href, endpoint.Href) {
			header := map[string]string{}
			maps.Copy(header, endpoint.Header)
			for key, value := range action.Header {
				header[http.CanonicalHeaderKey(key)] = value
			}
			object.Actions[name] = Action{action.Href, header}
		}
	}
	return object.Actions, nil
}

func (c *Client) post(ctx context.Context, action Action, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodPost, action, bytes.NewReader(body), int64(len(body)), func(body io.Reader) error {
		if answer != nil && json.NewDecoder(io.LimitReader(body, maxAnswer)).Decode(answer) != nil {
			return problem.New(problem.Unavailable, "the server does not speak Git LFS")
		}
		return nil
	})
}

// endpoint is the server's address, and the headers that it takes.
func (c *Client) endpoint(ctx context.Context, operation string, withHelpers bool) (Action, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	endpoint, known := c.endpoints[operation]
	a, git := c.remote.Address, c.remote.Git()
	if !known {
		if endpoint.Href = a.Public; !a.IsHTTP() {
			endpoint.Href = "https://" + a.Host + "/" + strings.TrimPrefix(a.Path, "/")
		}
		if !c.explicit {
			endpoint.Href = strings.TrimSuffix(endpoint.Href, ".git") + ".git/info/lfs"
		}
		if a.Scheme == "ssh" {
			endpoint = c.askOverSSH(ctx, operation, endpoint)
		}
	}
	if withHelpers && endpoint.Header["Authorization"] == "" && !c.remote.Stranger && !strings.ContainsAny(endpoint.Href, "\r\n\x00") {
		var out strings.Builder
		if git.Run(ctx, strings.NewReader("url="+endpoint.Href+"\n"), &out, "credential", "fill") == nil {
			fields := map[string]string{}
			for line := range strings.Lines(out.String()) {
				key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
				fields[key] = value
			}
			endpoint.Header = map[string]string{"Authorization": "Basic " + base64.StdEncoding.EncodeToString([]byte(fields["username"]+":"+fields["password"]))}
		}
	}
	if ctx.Err() == nil {
		c.endpoints[operation] = endpoint
	}
	return endpoint, context.Cause(ctx)
}

// askOverSSH gets a short-lived token. A server that gives none is tried at the usual address.
func (c *Client) askOverSSH(ctx context.Context, operation string, usual Action) Action {
	a := c.remote.Address
	args := []string{"-c", c.remote.SSHCommand(ctx) + ` "$@"`, "ssh"}
	if a.Port != "" {
		args = append(args, "-p", a.Port)
	}
	path := "'" + strings.NewReplacer("'", `'\''`, "!", `'\!'`).Replace(a.Path) + "'"
	args = append(args, strings.TrimPrefix(a.User+"@"+a.Host, "@"), "git-lfs-authenticate "+path+" "+operation)
	limited, cancel := context.WithTimeout(ctx, stallLimit)
	defer cancel()
	cmd, out := c.remote.Git().Other(limited, "/bin/sh", args...), &hostgit.Capped{Limit: maxAnswer}
	cmd.Stdout = out
	var answer Action
	if hostgit.Finish(limited, cmd) != nil || json.Unmarshal([]byte(out.String()), &answer) != nil {
		return usual
	}
	answer.Href = strings.TrimSuffix(cmp.Or(termtext.Line(answer.Href), usual.Href), "/")
	return answer
}
