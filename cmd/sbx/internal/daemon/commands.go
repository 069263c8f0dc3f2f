package daemon

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"sbx/cmd/sbx/internal/daemon/openapi"
	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/termtext"
	"sbx/internal/base/timeouts"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/filecopy"
	"sbx/pkg/api"
	"sbx/workspace"
)

const (
	maxOutput = 1 << 20
	maxTag    = 256
	// maxAnswer bounds the JSON that a guest sends.
	maxAnswer = 16 << 20
	// answerLimit is how long a guest may take over something that involves no command of the user's.
	answerLimit = time.Minute
)

var errOlderAgent = errors.New("an older sbx, whose agent cannot do this")

func (d *daemon) commandRoutes() []handler {
	const process = workspacePath + "/processes/{id}"
	return []handler{
		exchange(d, func(c *call, req api.RunRequest) (api.RunResult, error) {
			if len(req.Argv) == 0 {
				return api.RunResult{}, problem.New(problem.Invalid, "argv is empty").Next("name a program; a shell to type in needs a session")
			}
			return d.collect(c, req.ExecRequest, strings.NewReader(req.Stdin))
		}).as("POST"+workspacePath+"/commands", "runCommand", "Run a command to its end, and give or stream its output"),
		upgrading(d, func(c *call, req api.ExecRequest) (*workspace.Session, error) {
			return d.workspaces.Exec(c.ctx, c.name, req)
		}).
			as("POST"+workspacePath+"/exec", "openCommand", "Run a command in a session, with input, signals and a terminal"),

		exchange(d, d.startProcess).as("POST"+workspacePath+"/processes", "startProcess", "Start a command in the background", creates),
		exchange(d, func(c *call, _ none) ([]api.Process, error) {
			return askAgent[[]api.Process](d, c, api.ExecRequest{Argv: agentproto.ProcessCall{Op: agentproto.ProcessList, Full: c.flag("full")}.Argv()})
		}).taking(flag("full", "Give all of each one's arguments, and its variables and directory.")).as("GET"+workspacePath+"/processes", "listProcesses", "List the background commands"),
		exchange(d, func(c *call, _ none) (api.RunResult, error) {
			req, err := processCall(c, agentproto.ProcessCall{Op: agentproto.ProcessAttach})
			if err != nil {
				return api.RunResult{}, err
			}
			return d.collect(c, req, nil)
		}).as("GET"+process+"/output", "awaitProcess", "Wait for a background command to end, and give or stream its output"),
		upgrading(d, func(c *call, _ none) (*workspace.Session, error) {
			req, err := processCall(c, agentproto.ProcessCall{Op: agentproto.ProcessAttach})
			if err != nil {
				return nil, err
			}
			return d.workspaces.Exec(c.ctx, c.name, req)
		}).as("POST"+process+"/attach", "attachProcess", "Attach to a background command in a session"),
		exchange(d, func(c *call, signal api.SignalRequest) (api.Process, error) {
			return d.changeProcess(c, agentproto.ProcessCall{Op: agentproto.ProcessSignal, Signal: cmp.Or(signal.Signal, "TERM")})
		}).as("POST"+process+"/signal", "signalProcess", "Send a signal to a background command's process group"),
		exchange(d, d.killProcess).as("POST"+process+"/kill", "killProcess", "End a background command with all that it started, and wait for that"),
		exchange(d, d.readProcess).taking(openapi.Parameter{Name: "offset", Type: "integer", About: "How many bytes to skip: the next_offset of the last reply."}).
			as("GET"+process+"/log", "readProcess", "Give a background command's output so far, without waiting"),
		exchange(d, d.findProcess).taking(openapi.Parameter{Name: "pid", Type: "integer", About: "Its PID in the guest."}, openapi.Parameter{Name: "tag", Type: "string", About: "Its tag, if no PID is given."}).
			as("GET"+workspacePath+"/processes/find", "findProcess", "Describe the latest background command with a PID or a tag"),
		following(d, d.runProcess).as("POST"+workspacePath+"/processes/run", "runProcess", "Start a command in the background, and follow it from its start"),
		following(d, d.followProcess).as("GET"+process+"/events", "followProcess", "Stream the output that no follower has had, losing none"),
		receiving(d, d.sendInput).taking(flag("close", "End its input after this.")).as("POST"+process+"/input", "sendProcessInput", "Write to a background command's input or terminal"),
		exchange(d, d.resizeProcess).as("POST"+process+"/resize", "resizeProcess", "Change the size of a background command's terminal"),

		exchange(d, d.openShell).as("POST"+workspacePath+"/sessions/{session}", "openSession", "Start a named shell, unless it runs already"),
		upgrading(d, d.joinShell).as("POST"+workspacePath+"/sessions/{session}/attach", "attachSession", "Join a named shell, starting it if need be"),
	}
}

// collect gives a command's output in the result, or in lines before it if the client has asked for those.
func (d *daemon) collect(c *call, req api.ExecRequest, stdin io.Reader) (result api.RunResult, err error) {
	if c.lines != nil {
		result.Exit, err = d.run(c, req, stdin, c.lines.output("stdout"), c.lines.output("stderr"))
		return result, err
	}
	stdout, stderr := &termtext.Clip{Head: maxOutput}, &termtext.Clip{Head: maxOutput}
	result.Exit, err = d.run(c, req, stdin, stdout, stderr)
	result.Stdout, result.Stderr, result.Truncated = string(stdout.Start()), string(stderr.Start()), stdout.Omitted()+stderr.Omitted() > 0
	return result, err
}

func (d *daemon) startProcess(c *call, req api.ProcessRequest) (api.Process, error) {
	start, err := startCall(agentproto.ProcessStart, req)
	if err != nil {
		return api.Process{}, err
	}
	return askAgent[api.Process](d, c, start)
}

// startCall leaves the time-out to the agent, which keeps it when the caller has gone.
func startCall(op string, req api.ProcessRequest) (api.ExecRequest, error) {
	if len(req.Tag) > maxTag {
		return api.ExecRequest{}, problem.New(problem.Invalid, "the tag is longer than %d bytes", maxTag).Next("shorten it")
	}
	start := req.ExecRequest
	start.Argv, start.TimeoutMS = agentproto.ProcessCall{Op: op, OpenStdin: req.OpenStdin, TimeoutMS: req.TimeoutMS, Tag: req.Tag}.Argv(req.Argv...), 0
	return start, workspace.CheckExec(req.ExecRequest)
}

func (d *daemon) findProcess(c *call, _ none) (api.Process, error) {
	pid, err := c.number("pid", 0, math.MaxUint32)
	if err != nil {
		return api.Process{}, err
	}
	return askAgent[api.Process](d, c, api.ExecRequest{Argv: agentproto.ProcessCall{Op: agentproto.ProcessFind, PID: int(pid), Tag: c.text("tag")}.Argv()})
}

func (d *daemon) sendInput(c *call) (none, error) {
	req, err := processCall(c, agentproto.ProcessCall{Op: agentproto.ProcessInput, Close: c.flag("close")})
	if err != nil {
		return none{}, err
	}
	return none{}, d.runHelper(c, req, c.Body, nil)
}

func (d *daemon) resizeProcess(c *call, size api.TTY) (api.Process, error) {
	req, err := processCall(c, agentproto.ProcessCall{Op: agentproto.ProcessResize})
	if err != nil {
		return api.Process{}, err
	}
	req.TTY = &size
	return askAgent[api.Process](d, c, req)
}

func (d *daemon) changeProcess(c *call, change agentproto.ProcessCall) (api.Process, error) {
	req, err := processCall(c, change)
	if err != nil {
		return api.Process{}, err
	}
	return askAgent[api.Process](d, c, req)
}

func (d *daemon) killProcess(c *call, _ none) (api.Process, error) {
	p, err := d.changeProcess(c, agentproto.ProcessCall{Op: agentproto.ProcessKill})
	if !errors.Is(err, errOlderAgent) {
		return p, err
	}
	progress.Notice(c.ctx, "%s was booted by an older sbx, so the job is only sent SIGTERM", c.name)
	return d.changeProcess(c, agentproto.ProcessCall{Op: agentproto.ProcessSignal, Signal: "TERM"})
}

func (d *daemon) readProcess(c *call, _ none) (api.ProcessOutput, error) {
	offset, badOffset := c.number("offset", 0, math.MaxInt64)
	req, badID := processCall(c, agentproto.ProcessCall{Op: agentproto.ProcessRead, Offset: offset})
	if err := cmp.Or(badID, badOffset); err != nil {
		return api.ProcessOutput{}, err
	}
	return askAgent[api.ProcessOutput](d, c, req)
}

func processCall(c *call, call agentproto.ProcessCall) (_ api.ExecRequest, err error) {
	if call.ID, err = strconv.Atoi(c.PathValue("id")); err != nil {
		return api.ExecRequest{}, problem.New(problem.NotFound, "%.40q is not the ID of a background command", c.PathValue("id")).Next("a GET of the path without the ID lists them")
	}
	return api.ExecRequest{Argv: call.Argv()}, nil
}

// askAgent runs one of the agent's own programs, which answers in JSON.
func askAgent[Answer any](d *daemon, c *call, req api.ExecRequest) (answer Answer, err error) {
	req.TimeoutMS = timeouts.Scale(answerLimit).Milliseconds()
	text := &termtext.Clip{Head: maxAnswer}
	if err := d.runHelper(c, req, nil, text); err != nil {
		return answer, err
	}
	if json.Unmarshal(text.Start(), &answer) != nil {
		return answer, garbled(c.name)
	}
	return answer, nil
}

func olderAgent(workspace string) error {
	return problem.New(problem.Conflict, "%s was booted by %w", workspace, errOlderAgent).
		Next("`sbx stop %[1]s` and `sbx start %[1]s` give it a new one, and end its processes", workspace)
}

func garbled(workspace string) error {
	return problem.New(problem.Unavailable, "the agent of %s gave no answer that can be read", workspace).
		Next("`sbx stop %[1]s` and `sbx start %[1]s` boot it afresh", workspace)
}

func (d *daemon) runHelper(c *call, req api.ExecRequest, stdin io.Reader, stdout io.Writer) error {
	var reports filecopy.Reports
	exit, err := d.run(c, req, stdin, stdout, &reports)
	if err != nil {
		return err
	}
	if exit.Code == agentproto.CodeUnknownProgram && req.Argv[0] != agentproto.ProgramCopy {
		return olderAgent(c.name)
	}
	return reports.Outcome(c.ctx, c.name, exit.Code)
}
