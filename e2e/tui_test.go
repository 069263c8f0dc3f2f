package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// A tmuxScreen is bare sbx in a tmux server of its own, at 80x24.
type tmuxScreen struct {
	h      *rig.Host
	socket string
}

func openTUI(h *rig.Host) tmuxScreen {
	rig.Need(h.T, "tmux")
	// A test's own directory is too long for a socket.
	dir, err := os.MkdirTemp("", "tmux")
	rig.Must(h.T, err)
	s := tmuxScreen{h, filepath.Join(dir, "socket")}
	s.tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", `"$0"; echo "ended with $?"; read -r _`, h.Program)
	h.T.Cleanup(func() {
		if h.T.Failed() {
			h.T.Logf("the screen:\n%s", s.tmux("capture-pane", "-p"))
		}
		s.tmux("kill-server")
		os.RemoveAll(dir)
	})
	return s
}

func (s tmuxScreen) tmux(args ...string) string {
	return s.h.Output(s.h.Tool("tmux", append([]string{"-u", "-f", os.DevNull, "-S", s.socket}, args...)...))
}

// do presses keys, and waits for the screen to match.
func (s tmuxScreen) do(pattern string, keys ...string) {
	s.h.T.Helper()
	if len(keys) > 0 {
		s.tmux(append([]string{"send-keys"}, keys...)...)
	}
	want := regexp.MustCompile("(?m)" + pattern)
	s.h.Eventually("the screen matches "+pattern, func() bool {
		time.Sleep(30 * time.Millisecond)
		return want.MatchString(s.tmux("capture-pane", "-p"))
	})
}

// multiply fills the state directory with paused workspaces that have another's records and no disk.
func multiply(h *rig.Host, model string, count int) {
	all := filepath.Join(h.Home, "workspaces")
	for i := 1; i <= count; i++ {
		dir := filepath.Join(all, fmt.Sprint("many-", i))
		rig.Must(h.T, os.MkdirAll(filepath.Join(dir, "machine", "memory"), 0o700))
		h.T.Cleanup(func() { os.RemoveAll(dir) })
		for _, record := range []string{"workspace.json", "timers.json", "machine/machine.json"} {
			rig.Must(h.T, os.Link(filepath.Join(all, model, record), filepath.Join(dir, record)))
		}
	}
}

func TestTUI(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "SBX_TTL=2h", "NO_COLOR=")
	if help := h.Sbx(); !strings.Contains(help, "Usage:") {
		t.Fatalf("with no terminal, got %q", help)
	}
	h.Sbx("create", "api", "--repo", h.Repo("shop", map[string]string{"README": "hello"}))
	s := openTUI(h)
	s.do(`^>api +running .* \d+% +\d+M +(29m\d*s?|30m) +(1h59m|2h)$`)
	if !strings.Contains(s.tmux("capture-pane", "-ep"), "\x1b[36m") {
		t.Error("there is no colour")
	}

	s.do(`dev@api`, "Enter")
	s.do(`dev@api.*\n(.*\n)*.*dev@api`, `setsid -f perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 8080, Listen => 1); sleep' >/dev/null 2>&1`, "Enter")
	s.do(`^>api +running .* 8080 `, "exit", "Enter")

	job := h.Sbx("exec", "api", "-d", "--", "sh", "-c", `printf '\033[32mserving\033[m\n'; exec sleep 1000`)
	h.Sbx("forward", "api", "0:8080", "--background")
	s.do(`session main of api(.*\n)+dev@api`, "a")
	s.do(`^kept-42`, "echo kept-$((6*7))", "Enter")
	s.do(`^ sessions +main \(bash\)\n jobs +`+job+` sh -c .*\n forwards +\S+ → 8080`, `C-\`, "d")
	s.do(`^>session +main +detached +bash *\n job +1 +running .*\n forward +\d+ +listening`, "w")
	s.do(`job 1 of api.*\n serving$`, "j", "Enter")
	s.do(`^>job +1 +running`, "q")
	s.do(`^>job +1 +exited\(143\)`, "d", "y")
	s.do(`^>api +running`, "q")

	s.do(`^>api .* 2h5\dm$`, "e")
	s.do(`Kept api as ready`, "s", "ready", "Enter")
	s.do(`^>├ try +running`, "f", "try", "Enter")
	s.do(`^>├ try +paused`, "p")
	s.do(`^>├ try +running`, "r")
	s.do(`Remove try and all`, "d")
	s.do(`/ find`, "n")
	rig.Equal(t, "workspaces", h.States(), "api=running try=running")
	h.Sh("try", "git checkout -qb spike; echo draft >notes.txt")
	s.do(`^>├ try .* spike \*1 `)
	s.do(`notes.txt(.*\n)+ F force`, "d", "y")
	s.do(`F force`, "y", "Enter")
	rig.Equal(t, "workspaces", h.States(), "api=running try=running")
	s.do(`Removed try`, "F")
	s.do(`^>└ ready +snapshot`)
	s.do(`already a workspace named api`, "Enter", "api", "Enter")

	// A slow operation leaves the rest working.
	proceed := h.Arm("launched", "wait")
	s.do(`^ web +creating(.*\n)+ Creating web`, "c", "web", "Enter")
	s.do(`/cre +1/1`, "/", "cre", "Enter")
	s.do(`Quit, and cancel`, "q")
	s.do(`/ find`, "n")
	proceed()
	s.do(`Nothing matches`)
	s.do(`^.web +running`, "Escape")
	if h.Info("web").ExpiresAt == nil {
		t.Error("a create did not take the standing settings")
	}

	h.Sbx("daemon", "stop")
	h.Sbx("rm", "web")
	s.do(`sbx  1 running`)
	s.do(`has no unit`, "g", "t", "Tab", "Tab", "2", "Enter")
	s.do(`^>api +paused(.*\n)+ sessions +main`, "s", "Enter")
	s.do(`^>session +main +paused`, "w")
	s.do(`^>api +paused`, "q")
	rig.Equal(t, "state", h.Info("api").State, api.Paused)
	s.do(`ended with 0`, "q")

	t.Run("a thousand workspaces, a hostile log, and no colour", func(t *testing.T) {
		h := h.In(t).With("NO_COLOR=yes")
		multiply(h, "api", 1000)
		log, err := os.OpenFile(filepath.Join(h.Home, "workspaces", "api", "console.log"), os.O_WRONLY|os.O_APPEND, 0)
		rig.Must(t, err)
		defer log.Close()
		s := openTUI(h)
		s.do(`1001 paused`)
		fmt.Fprint(log, "\x1b[2J\x1b]2;owned\a\x1b[31mred\n")
		s.do(`^>api(.*\n)+.*\\x1b\[2J\\x1b\]2;owned\\a\\x1b\[31mred`)
		if colored := regexp.MustCompile("\x1b\\[[0-9;]*3[0-8]m").FindString(s.tmux("capture-pane", "-ep")); colored != "" {
			t.Errorf("found %q", colored)
		}
		if title := s.tmux("display-message", "-p", "#{pane_title}"); title == "owned" {
			t.Error("the log set the title")
		}
		s.do(`^ many-999 .*\n>many-1000 `, "G")
		s.do(`/many-77 +\d+/11$`, "/", "many-77")
	})
}

func TestTUIShowsServicesAndLetsThemSleep(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "DOCKER_CONFIG=")
	img := serverImage(h)
	repo := h.Repo("shop", map[string]string{
		"compose.yaml": fmt.Sprintf("services:\n  db: {image: %q, healthcheck: {test: 'wget -qO- localhost', interval: 1m}}\n", img),
	})
	h.Sbx("create", "api", "--compose", repo, "--image", img, "--trust")
	s := openTUI(h)
	s.do(`^ services +db healthy`)
	s.do(`^>service +db +healthy +\S+/server:1`, "w")
	s.do(`^ serving as \d+`, "Enter")
	h.Sbx("ttl", "api", "--idle", "2s")
	s.do(`sbx  1 paused`)
	s.do(`^>service +db +paused`, "q")
	s.do(`^>api +paused(.*\n)+ services +db paused`, "q")
	rig.Equal(t, "states", h.States(), "api=paused")
}
