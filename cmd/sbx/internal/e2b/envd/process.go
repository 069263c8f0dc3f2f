package envd

import (
	"context"
	"fmt"
	"iter"
	"math"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"

	"sbx/pkg/api"
)

const processService = "/process.Process/"

func (s *Server) processMethods() []connect.Method {
	keepalive := processReply{processEvent{Keepalive: &empty{}}}
	return []connect.Method{
		streaming(s, processService+"Start", keepalive, s.start),
		streaming(s, processService+"Connect", keepalive, s.reconnect),
		unary(processService+"List", s.list),
		unary(processService+"Update", s.resize),
		unary(processService+"SendSignal", s.signal),
		unary(processService+"SendInput", s.sendInput),
		unary(processService+"CloseStdin", s.closeInput),
		method(processService+"StreamInput", connect.StreamTypeClient, s.streamInput),
	}
}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct {
		Cols uint32 `json:"cols"`
		Rows uint32 `json:"rows"`
	} `json:"size"`
}

func (t *terminal) tty() *api.TTY {
	if t == nil {
		return nil
	}
	return &api.TTY{Cols: uint16(min(t.Size.Cols, math.MaxUint16)), Rows: uint16(min(t.Size.Rows, math.MaxUint16))}
}

type startRequest struct {
	Process processConfig `json:"process"`
	PTY     *terminal     `json:"pty"`
	Tag     string        `json:"tag"`
	// Stdin is open if nothing is said, as early SDKs expect.
	Stdin *bool `json:"stdin"`
}

// A processRequest is that of every call on a command that has been started. Each uses the fields that it has.
type processRequest struct {
	Process selector     `json:"process"`
	PTY     *terminal    `json:"pty"`
	Input   processInput `json:"input"`
	// Signal is a name or a number, as any enumeration may be.
	Signal any `json:"signal"`
}

type selector struct {
	PID uint32 `json:"pid"`
	Tag string `json:"tag"`
}

type processReply struct {
	Event processEvent `json:"event"`
}

type processEvent struct {
	Start     *startEvent `json:"start,omitempty"`
	Data      *dataEvent  `json:"data,omitempty"`
	End       *endEvent   `json:"end,omitempty"`
	Keepalive *empty      `json:"keepalive,omitempty"`
}

type startEvent struct {
	PID int `json:"pid"`
}

type dataEvent struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

type endEvent struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// start gives the call's deadline to the guest. That ends the command then, whether or not anyone still listens.
func (s *Server) start(ctx context.Context, box Sandbox, req startRequest, send func(processReply) error) error {
	config := req.Process
	if config.Cmd == "" {
		return invalid("the request names no command")
	}
	run := api.ProcessRequest{
		ExecRequest: api.ExecRequest{Argv: append([]string{config.Cmd}, config.Args...), User: box.User, Env: config.Envs, TTY: req.PTY.tty()},
		OpenStdin:   req.Stdin == nil || *req.Stdin,
		Tag:         req.Tag,
	}
	if config.Cwd != "" {
		run.Workdir = fromHome(config.Cwd)
	}
	if deadline, ok := ctx.Deadline(); ok {
		run.TimeoutMS = max(time.Until(deadline).Milliseconds(), 1)
	}
	return relay(s.client.RunProcess(ctx, box.Workspace, run), send)
}

// reconnect also finds a command that ended while nobody listened.
func (s *Server) reconnect(ctx context.Context, box Sandbox, req processRequest, send func(processReply) error) error {
	p, err := s.client.FindProcess(ctx, box.Workspace, int(req.Process.PID), req.Process.Tag)
	if err != nil {
		return err
	}
	return relay(s.client.FollowProcess(ctx, box.Workspace, p.ID), send)
}

func relay(events iter.Seq2[api.ProcessEvent, error], send func(processReply) error) error {
	onTerminal := false
	for e, err := range events {
		var out processEvent
		switch {
		case err != nil:
			return err
		case e.Process != nil:
			out.Start, onTerminal = &startEvent{e.Process.PID}, e.Process.Terminal
		case e.Exit != nil && e.Exit.TimedOut:
			return connect.NewError(connect.CodeDeadlineExceeded, "the command was ended at its time-out")
		case e.Exit != nil:
			out.End = ending(e.Exit.Code, e.Signal)
		case e.Output == nil || len(e.Output.Data) == 0:
			continue
		case onTerminal:
			out.Data = &dataEvent{PTY: e.Output.Data}
		case e.Output.Stream == "stderr":
			out.Data = &dataEvent{Stderr: e.Output.Data}
		default:
			out.Data = &dataEvent{Stdout: e.Output.Data}
		}
		if err := send(processReply{out}); err != nil {
			return err
		}
	}
	return nil
}

// ending words an exit as Go's os/exec does, which is what E2B's callers see.
func ending(code, signal int) *endEvent {
	end := &endEvent{ExitCode: code, Exited: true, Status: fmt.Sprint("exit status ", code)}
	if signal != 0 {
		end = &endEvent{ExitCode: -1, Status: "signal: " + syscall.Signal(signal).String()}
	}
	if end.ExitCode != 0 {
		end.Error = end.Status
	}
	return end
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

type listReply struct {
	Processes []processInfo `json:"processes,omitempty"`
}

func (s *Server) list(ctx context.Context, box Sandbox, _ empty) (reply listReply, _ error) {
	all, err := s.client.ProcessesInFull(ctx, box.Workspace)
	for _, p := range all {
		// A named shell is a person's, and not the program's to find and kill.
		if p.Exit == nil && p.Session == "" && len(p.Argv) > 0 {
			config := processConfig{Cmd: p.Argv[0], Args: p.Argv[1:], Envs: p.Env, Cwd: strings.TrimPrefix(p.Workdir, homeMark)}
			reply.Processes = append(reply.Processes, processInfo{config, p.PID, p.Tag})
		}
	}
	return reply, err
}

// running gives the ID of the command that is meant.
func (s *Server) running(ctx context.Context, box Sandbox, which selector) (int, error) {
	p, err := s.client.FindProcess(ctx, box.Workspace, int(which.PID), which.Tag)
	if err == nil && p.Exit != nil {
		err = connect.Errorf(connect.CodeNotFound, "the command with the PID %d has ended", p.PID)
	}
	return p.ID, err
}

func (s *Server) resize(ctx context.Context, box Sandbox, req processRequest) (empty, error) {
	id, err := s.running(ctx, box, req.Process)
	if size := req.PTY.tty(); err == nil && size != nil {
		err = s.client.ResizeProcess(ctx, box.Workspace, id, size.Cols, size.Rows)
	}
	return empty{}, err
}

func (s *Server) signal(ctx context.Context, box Sandbox, req processRequest) (empty, error) {
	name, known := map[string]string{"SIGNAL_SIGKILL": "KILL", "9": "KILL", "SIGNAL_SIGTERM": "TERM", "15": "TERM"}[fmt.Sprint(req.Signal)]
	if !known {
		return empty{}, invalid("the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
	}
	id, err := s.running(ctx, box, req.Process)
	if err == nil {
		err = s.client.SignalProcess(ctx, box.Workspace, id, name)
	}
	return empty{}, err
}
