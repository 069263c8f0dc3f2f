package mcp

import (
	"cmp"
	"context"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"sbx/internal/base/jobtext"
	"sbx/internal/base/problem"
	"sbx/internal/base/termtext"
	"sbx/pkg/api"
)

const (
	// firstLook is long enough to see that a job has failed at once.
	firstLook = time.Second
	untilWait = time.Minute
)

func (s *server) addJobs(protocol *sdk.Server) {
	add(s, protocol, "start_job", destroys, "Start a shell command in the background, such as a server or a long build, and give its ID and its first output. "+
		"It goes on between calls, and in each fork.", s.startJob)
	add(s, protocol, "poll_job", reads, "Give a job's output from an offset on, and its exit code if it has ended. It can wait for the end, or for a piece of text.", s.pollJob)
	add(s, protocol, "kill_job", destroys, "End a job and all that it started: with SIGTERM, and SIGKILL after 10 s.", s.killJob)
	add(s, protocol, "list_jobs", reads, "List a workspace's jobs, those that have ended too.", s.listJobs)
}

type patience struct {
	WaitSeconds *int   `json:"wait_seconds,omitempty" jsonschema:"wait up to this long for the job to end, or for until; 3600 at most"`
	Until       string `json:"until,omitempty" jsonschema:"return once the output has this text, such as a server's word that it listens; the wait is then 60 s by default"`
}

func (p patience) limit(usual time.Duration) (time.Duration, error) {
	switch {
	case p.WaitSeconds == nil && p.Until != "":
		return untilWait, nil
	case p.WaitSeconds == nil:
		return usual, nil
	case *p.WaitSeconds < 0 || *p.WaitSeconds > maxTimeout:
		return 0, problem.New(problem.Invalid, "wait_seconds is out of range").Next("give up to %d, and call poll_job again if it still runs", maxTimeout)
	}
	return time.Duration(*p.WaitSeconds) * time.Second, nil
}

type jobTarget struct {
	target
	Job int `json:"job" jsonschema:"the ID that start_job gave"`
}

type jobState struct {
	Job      int  `json:"job"`
	Running  bool `json:"running"`
	ExitCode *int `json:"exit_code,omitempty"`
}

func stateOf(id int, exit *api.Exit) jobState {
	if exit == nil {
		return jobState{Job: id, Running: true}
	}
	return jobState{Job: id, ExitCode: &exit.Code}
}

func (j jobState) text() string {
	if j.Running {
		return fmt.Sprintf("job %d is running", j.Job)
	}
	return fmt.Sprintf("job %d has ended with exit code %d", j.Job, *j.ExitCode)
}

type polled struct {
	jobState
	Output     string `json:"output" jsonschema:"stdout and stderr together"`
	NextOffset int64  `json:"next_offset" jsonschema:"the offset at which poll_job gives only what is new"`
	Found      bool   `json:"found,omitempty" jsonschema:"the output has the text of until"`
	LostBytes  int64  `json:"lost_bytes,omitempty" jsonschema:"how much of the output was no longer kept"`
	Truncated  bool   `json:"truncated" jsonschema:"the middle of a long output was cut, where the text says so"`
	OutputFile string `json:"output_file,omitempty" jsonschema:"the file in the workspace that has what was cut"`

	output         excerpt
	until, warning string
}

func (p polled) text() string {
	var out page
	if p.LostBytes > 0 {
		out.note("%d bytes are lost, since a job keeps only its last MiB; redirect the output to a file to keep all", p.LostBytes)
	}
	if out.excerpt(p.output); p.warning != "" {
		out.note("%s", p.warning)
	}
	if p.until != "" && !p.Found {
		out.note("%.200q has not appeared", p.until)
	}
	if p.Running {
		out.note("%s; poll_job with offset %d gives what comes next", p.jobState.text(), p.NextOffset)
	} else {
		out.note("%s", p.jobState.text())
	}
	return out.String()
}

func (s *server) startJob(ctx context.Context, in struct {
	shellCommand
	patience
}) (polled, error) {
	w, err := s.usable(ctx, in.Workspace)
	wait, badWait := in.limit(firstLook)
	if err := cmp.Or(err, badWait); err != nil {
		return polled{}, err
	}
	req, warning, err := s.prepare(ctx, w, in.shellCommand)
	if err != nil {
		return polled{}, err
	}
	if w.Template == desktopTemplate {
		// A window needs the desktop. If that is broken, a job that has none must still start, and one that has will say so.
		_ = s.onDesktop(ctx, w.Name, []string{"sbx-desktop", "start"}, nil)
	}
	job, err := s.client.StartProcess(ctx, w.Name, api.ProcessRequest{ExecRequest: req})
	if err != nil {
		return polled{}, err
	}
	out, err := s.follow(ctx, w.Name, job.ID, 0, wait, in.Until)
	if err != nil {
		// Told only of a failure, the agent would start it again.
		return polled{}, fmt.Errorf("job %d has started, but its output cannot be read: %w", job.ID, err)
	}
	out.warning = warning
	return out, nil
}

func (s *server) pollJob(ctx context.Context, in struct {
	jobTarget
	Offset int64 `json:"offset,omitempty" jsonschema:"the next_offset of the last result; without it, the output from its start"`
	patience
}) (polled, error) {
	w, err := s.usable(ctx, in.Workspace)
	wait, badWait := in.limit(0)
	if err := cmp.Or(err, badWait); err != nil {
		return polled{}, err
	}
	return s.follow(ctx, w.Name, in.Job, in.Offset, wait, in.Until)
}

func (s *server) killJob(ctx context.Context, in jobTarget) (jobState, error) {
	if _, err := s.usable(ctx, in.Workspace); err != nil {
		return jobState{}, err
	}
	job, err := s.client.KillProcess(ctx, in.Workspace, in.Job)
	return stateOf(in.Job, job.Exit), err
}

type listedJob struct {
	jobState
	Command   string    `json:"command"`
	StartedAt time.Time `json:"started_at"`
}

type jobList struct {
	Jobs []listedJob `json:"jobs"`
}

func (l jobList) text() string {
	var out page
	for _, j := range l.Jobs {
		out.line("%s: %s", j.text(), termtext.Line(j.Command))
	}
	return cmp.Or(out.String(), "[no jobs]")
}

func (s *server) listJobs(ctx context.Context, in target) (jobList, error) {
	if _, err := s.usable(ctx, in.Workspace); err != nil {
		return jobList{}, err
	}
	all, err := s.client.Processes(ctx, in.Workspace)
	out := jobList{[]listedJob{}}
	for _, p := range all {
		if p.Session == "" { // a session is a person's terminal
			out.Jobs = append(out.Jobs, listedJob{stateOf(p.ID, p.Exit), jobtext.Command(p), p.StartedAt})
		}
	}
	return out, err
}
