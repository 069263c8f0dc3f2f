// Package mcp lets a coding agent use workspaces, through the Model Context Protocol.
//
// The agent is not trusted with the host. What opens the host to a workspace
// comes from [Options] alone, and the tools have no words for it.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/version"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// Options are what the user decides for the agent.
type Options struct {
	// Workspace describes every workspace that the agent creates.
	Workspace api.CreateRequest
	// Scope names the set of workspaces that the agent sees: those made under it.
	Scope string
	// All shows it every workspace and snapshot instead.
	All bool
	// MaxWorkspaces bounds how many it can have.
	MaxWorkspaces int
}

const instructions = `Workspaces are isolated, persistent Linux machines with passwordless sudo. They keep files and running
processes between calls, and sleep when unused. Take a snapshot before a risky step; fork to try several approaches at once.`

type server struct {
	Options
	client *client.Client
	// policy is a digest of all that Workspace allows.
	policy string
	// growing makes the count of workspaces and the making of more one step.
	growing sync.Mutex
	editing sync.Mutex
}

// Serve answers one agent until it goes or ctx ends.
func Serve(ctx context.Context, c *client.Client, options Options, in io.ReadCloser, out io.WriteCloser) error {
	s := &server{Options: options, client: c, policy: policyOf(options.Workspace)}
	protocol := sdk.NewServer(&sdk.Implementation{Name: "sbx", Version: version.String()}, &sdk.ServerOptions{Instructions: instructions})
	s.addLifecycle(protocol)
	s.addWork(protocol)
	if err := protocol.Run(ctx, &sdk.IOTransport{Reader: in, Writer: out}); !errors.Is(err, io.EOF) {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// An effect tells a client which tools to ask the user about.
type effect int

const (
	reads effect = iota
	adds
	destroys
)

// add registers a tool. A failure reaches the agent as a result, with its next step.
func add[In, Out any](protocol *sdk.Server, name string, e effect, description string, do func(context.Context, In) (Out, error)) {
	tool := &sdk.Tool{Name: name, Description: description, Annotations: &sdk.ToolAnnotations{ReadOnlyHint: e == reads, DestructiveHint: new(e == destroys)}}
	sdk.AddTool(protocol, tool, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		out, err := do(ctx, in)
		if err != nil {
			p := sessionproto.Problem(err)
			err = errors.New(strings.TrimSuffix(fmt.Sprintf("%.4000s\nnext: %s", p.Message, p.Hint), "\nnext: "))
		}
		return nil, out, err
	})
}
