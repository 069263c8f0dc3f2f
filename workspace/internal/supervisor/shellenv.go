package supervisor

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/hook"
)

const (
	shellLimit     = 10 * time.Second
	maxShellOutput = 2 * units.MiB

	// The probe prints its environment before and after the shell's start-up
	// files, which may print whatever they like in between.
	probeMark   = "--sbx-environment--"
	probeScript = `exec 2>/dev/null; cat /proc/self/environ; printf %s ` + probeMark +
		`; exec "$SHELL" "$1" 'printf %s ` + probeMark + `; cat /proc/self/environ'`
)

// shellEnv gives what the user's shell adds to the environment when it is
// started with flags. Version managers put themselves on the PATH only that way.
func (s *supervisor) shellEnv(ctx context.Context, flags string) []string {
	if flags == "" {
		return nil
	}
	limited, cancel := timeouts.Within(ctx, shellLimit)
	defer cancel()
	var out firstBytes
	_, _ = s.runner(agentproto.Command{})(limited, append(hook.Shell(probeScript), "sh", flags), &out) // the output tells
	if limited.Err() != nil && ctx.Err() == nil {
		progress.Notice(ctx, "the user's shell did not start within %s, so hooks run without its variables", timeouts.Scale(shellLimit))
	}
	return addedByShell(string(out.data))
}

// addedByShell reads the probe's output. A variable that the workspace sets
// keeps its value, and its PATH keeps its order.
func addedByShell(output string) (added []string) {
	parts := strings.Split(output, probeMark)
	if len(parts) < 3 {
		return nil
	}
	before := map[string]string{"PWD": "", "OLDPWD": "", "SHLVL": "", "_": "", "PS1": ""}
	for entry := range strings.SplitSeq(parts[0], "\x00") {
		name, value, _ := strings.Cut(entry, "=")
		before[name] = value
	}
	after := strings.Split(parts[len(parts)-1], "\x00")
	// What follows the last entry is the shell's farewell.
	for _, entry := range after[:len(after)-1] {
		name, value, _ := strings.Cut(entry, "=")
		if old, set := before[name]; !set {
			added = append(added, entry)
		} else if name == "PATH" {
			added = append(added, "PATH="+extendPath(old, value))
		}
	}
	return added
}

// extendPath puts the directories that only shell has in front of path, apart
// from those that a distribution's /etc/profile gives everyone.
func extendPath(path, shell string) string {
	known := strings.Split(path+":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/games:/usr/games", ":")
	extra := slices.DeleteFunc(strings.Split(shell, ":"), func(dir string) bool { return dir == "" || slices.Contains(known, dir) })
	return strings.Join(append(extra, path), ":")
}

type firstBytes struct {
	mu   sync.Mutex
	data []byte
}

func (b *firstBytes) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = append(b.data, p[:min(len(p), int(maxShellOutput)-len(b.data))]...)
	return len(p), nil
}
