// Package mcp lets a coding agent use workspaces, through the Model Context Protocol.
//
// The agent is not trusted with the host. What opens the host to a workspace
// comes from [Options] alone, and the tools have no words for it.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/version"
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
	// Log, if set, is given what is for the user and not for the agent: the steps and notices of the calls
	// that report their progress, and the remedies that only the user can apply.
	Log func(api.Progress)
}

const instructions = `Workspaces are isolated, persistent Linux machines with passwordless sudo. They keep files and running
processes between calls, and sleep when unused. Take a snapshot before a risky step; fork to try several approaches at once.
Find code with glob and search, and run servers and long builds with start_job. run_code needs a workspace of the template
code-interpreter-v1. screenshot, click, type, key and scroll need one of the template desktop.`

type server struct {
	Options
	client *client.Client
	// policy is a digest of all that Workspace allows.
	policy string
	growth growth
	// editing is for a workspace's files, and pointing for its mouse and keyboard.
	editing, pointing turns
}

func (s *server) log(p api.Progress) {
	if s.Log != nil {
		s.Log(p)
	}
}

// Serve answers one agent until it goes or ctx ends.
func Serve(ctx context.Context, c *client.Client, options Options, in io.ReadCloser, out io.WriteCloser) error {
	s := &server{Options: options, client: c, policy: policyOf(options.Workspace)}
	protocol := sdk.NewServer(&sdk.Implementation{Name: "sbx", Version: version.String()}, &sdk.ServerOptions{Instructions: instructions})
	for _, addTools := range []func(*sdk.Server){s.addLifecycle, s.addExec, s.addJobs, s.addFiles, s.addSearch, s.addInterpreter, s.addDesktop} {
		addTools(protocol)
	}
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
func add[In any, Out result](s *server, protocol *sdk.Server, name string, e effect, description string, do func(context.Context, In) (Out, error)) {
	tool := &sdk.Tool{Name: name, Description: description, Annotations: &sdk.ToolAnnotations{ReadOnlyHint: e == reads, DestructiveHint: new(e == destroys)}}
	sdk.AddTool(protocol, tool, func(ctx context.Context, req *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
		ctx, stop := withProgress(ctx, req)
		defer stop()
		out, err := do(ctx, in)
		if err != nil {
			return nil, out, s.explain(name, err)
		}
		return &sdk.CallToolResult{Content: contentOf(out)}, out, nil
	})
}
