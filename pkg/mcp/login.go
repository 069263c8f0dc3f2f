package mcp

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"sbx/internal/base/envvar"
	"sbx/internal/base/termtext"
	"sbx/internal/base/timeouts"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const (
	loginLimit = 10 * time.Second
	maxLogin   = 2 << 20

	// loginScript prints four parts: where bash is, the environment, whatever the start-up files print, and the environment
	// that they leave. The shell is interactive because installers append to .bashrc, which returns early otherwise.
	loginMark   = "@sbx-login@"
	loginReport = "printf " + loginMark + "; cat /proc/self/environ; printf " + loginMark
	loginScript = `command -v bash; ` + loginReport + `; exec "$SHELL" "$2" '` + loginReport + `'`
)

// A shellCommand is what exec and start_job have in common.
type shellCommand struct {
	target
	Command string            `json:"command" jsonschema:"run by bash, or sh where there is none"`
	Workdir string            `json:"workdir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	NoLogin bool              `json:"no_login,omitempty" jsonschema:"do without the variables that the user's shell sets in its start-up files"`
}

// prepare gives the request that runs a command with the variables that a new terminal would have, and a
// warning if it lacks them. The start-up files run apart from the command, so that they cannot take its input,
// add to its output or change its directory. They run each time, since the last command may have installed something.
func (s *server) prepare(ctx context.Context, w api.Workspace, in shellCommand) (req api.ExecRequest, warning string, _ error) {
	// With no terminal Python holds its output back, so until would not see it and a time-out would lose it.
	given := map[string]string{"PYTHONUNBUFFERED": "1"}
	maps.Copy(given, in.Env)
	req = api.ExecRequest{Argv: []string{"sh", "-c", `exec "$(command -v bash || echo sh)" -c "$0"`, in.Command}, Workdir: resolve(w, in.Workdir), Env: given}
	if in.NoLogin {
		return req, "", nil
	}
	// A .bashrc that starts tmux or another shell gives no answer, and the profile alone still may.
	for _, flags := range []string{"-lic", "-lc"} {
		said := &termtext.Clip{Head: maxLogin}
		// The script is the input, so that the audit log has a short line that says what it is for.
		exit, err := s.client.Run(ctx, w.Name, api.ExecRequest{
			Argv: []string{"sh", "-s", "login-environment", flags}, Workdir: req.Workdir, TimeoutMS: timeouts.Scale(loginLimit).Milliseconds(),
		}, client.Streams{Stdin: strings.NewReader(loginScript), Stdout: said})
		if err != nil {
			return req, "", err
		}
		shell, env := parseLogin(string(said.Start()))
		if env != nil {
			maps.Copy(env, given)
			req.Argv, req.Env = []string{shell, "-c", in.Command}, env
		}
		if exit.TimedOut {
			return req, "the shell's start-up files did not finish, so some of their variables may be missing; no_login saves the wait", nil
		} else if env != nil {
			break
		}
	}
	return req, "", nil
}

// parseLogin gives the shell for commands, and the variables that a login sets or changes. Those are nil if it did not finish.
func parseLogin(output string) (shell string, env map[string]string) {
	parts := strings.Split(output, loginMark)
	if len(parts) != 5 || parts[3] == "" {
		return "", nil
	}
	if shell = strings.TrimSpace(parts[0]); shell == "" {
		shell = "sh"
	}
	before := strings.Split(parts[1], "\x00")
	env = map[string]string{}
	for entry := range strings.SplitSeq(parts[3], "\x00") {
		name, value, whole := strings.Cut(entry, "=")
		ownedByShell := slices.Contains([]string{"PWD", "OLDPWD", "SHLVL", "_", "PS1"}, name)
		if whole && !ownedByShell && !slices.Contains(before, entry) && envvar.Check(map[string]string{name: value}) == nil {
			env[name] = value
		}
	}
	return shell, env
}
