package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

const detachKeys = "\x1cd"

type processList struct{ Sessions, Jobs []api.Process }

func ps(h *rig.Host, name string) processList { return rig.JSON[processList](h, "ps", name) }

func TestSessions(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "TERM=xterm-256color")
	h.Sbx("create", "api")

	attach := h.Command("attach", "api")
	first := h.Terminal(attach)
	first.Await("dev@api")
	first.Type("kept=$((6*7)); seq -f 'line %g of many' 3000; printf '\\a\\e]52;c;eA==\\a%s\\n' $SBX_SESSION-done\r")
	first.Await("main-done")
	first.Resize(100, 30)
	first.Type("until [ \"$(stty size)\" = '30 100' ]; do sleep 0.1; done; sleep 1000\r")
	h.Eventually("ps shows the command", func() bool { return strings.HasSuffix(h.Sbx("ps", "api"), " sleep 1000") })

	t.Log("a second client, and a first that dies")
	second := h.Terminal(h.Command("attach", "api", "1"))
	second.Await("line 1 of many\r\n")
	second.Await("line 3000 of many\r\nmain-done")
	rig.Equal(t, "clients", ps(h, "api").Sessions[0].Clients, 2)
	second.Type("\x03")
	second.Await("dev@api")
	second.Type("stty size\r")
	first.Await("24 80")
	first.Type("stty size\r")
	second.Await("30 100")
	rig.Must(t, attach.Process.Kill())
	h.Eventually("one client is left", func() bool { return ps(h, "api").Sessions[0].Clients == 1 })
	h.Refused(125, "runs as dev, not as root", "attach", "api", "--user", "root")

	t.Log("a pause and a fork under a full-screen program")
	second.Type(`perl -e '$| = 1; $SIG{WINCH} = sub { print "\e[H\e[2Jdrawn for ", qx(stty size) }; print "\e[?1049h\e[?1000hfull", "screen"; sleep while 1'` + "\r")
	second.Await("fullscreen")
	h.Sbx("fork", "api", "try")
	h.Sbx("pause", "api")
	second.Await("\x1b[?1049l")
	second.Await("\x1b[?1000l")
	second.Await("`sbx attach api` rejoins")
	rig.Equal(t, "exit code", second.Wait(), 125)
	for _, name := range []string{"try", "api"} {
		again := h.Terminal(h.Command("attach", name))
		again.Await("line 1 of many")
		again.Await("\x1b[?1049h\x1b[Hfullscreen\x1b[?1000h")
		again.Await("drawn for 24 80")
		again.Type("\x03")
		again.Await("dev@" + name + "\x1b")
		again.Type("printf '\\e[?1049l'; echo $kept-$(hostname); kept=mine\r")
		again.Await("42-" + name)
		again.Type("touch last-keys\r" + detachKeys)
		again.Await("detached")
		rig.Equal(t, "exit code", again.Wait(), 0)
		awaitInGuest(h, name, "test -e last-keys", "ls")
	}

	t.Log("a client that takes nothing does not hold the shell")
	attach = h.Command("attach", "try")
	stalled := h.Terminal(attach)
	stalled.Await("42-try")
	stalled.Type("until [ -e go ]; do sleep 0.1; done; seq 700000; touch through; echo caught-$((1+1))\r")
	stalled.Await("touch through")
	rig.Must(t, attach.Process.Signal(syscall.SIGSTOP))
	h.Sh("try", "touch go")
	awaitInGuest(h, "try", "test -e through", "ps ax")
	rig.Must(t, attach.Process.Signal(syscall.SIGCONT))
	stalled.Await("fell behind")
	stalled.Await("caught-2")
	stalled.Type("exit 7\r")
	rig.Equal(t, "exit code", stalled.Wait(), 7)
	rig.Equal(t, "sessions", len(ps(h, "try").Sessions), 0)

	t.Log("without a terminal")
	expectScrollback(h, "api", "main", "42-api")
	id := h.Sbx("attach", "try", "build", "-d", "--", "sh", "-c", "echo built; exit 3")
	h.Eventually("it has ended", func() bool { return strings.Contains(h.Sbx("ps", "try"), "exited(3)") })
	rig.Equal(t, "its output", h.Sbx("logs", "try", "--job", id), "built\r")
	piped := h.Command("attach", "try", "build")
	piped.Stdin = strings.NewReader("echo typed-$((2+3)); exit\n")
	if r := h.Start(piped)(); r.Code != 0 || !strings.HasPrefix(r.Stdout, "built") || !strings.Contains(r.Stdout, "ended with code 3") {
		t.Fatal(r)
	}
	if r := h.Try("attach", "try", "other", "--", "no-such-program"); r.Code != 127 || !strings.Contains(r.Stdout, "command not found") {
		t.Fatal(r)
	}
	h.Refused(125, "cannot name a session", "attach", "try", "a/b")
	h.Refused(2, "cannot be the keys", "attach", "try", "--detach-keys", "x")

	t.Log("a shell within, of a user who exports the prompt's command, and then a rename")
	nested := h.Terminal(h.Command("attach", "try", "nested"))
	nested.Type("export PROMPT_COMMAND; bash -c 'eval \"$PROMPT_COMMAND\"; echo prompt-$?'\r")
	nested.Await("prompt-0")
	h.Sbx("rename", "try", "kept")
	nested.Await("`sbx attach kept nested` rejoins")
	rig.Equal(t, "exit code", nested.Wait(), 125)

	t.Log("a detached shell lets the workspace sleep, and a kill ends it")
	h.Sbx("ttl", "api", "--idle", "2s")
	h.Eventually("it sleeps", func() bool { return h.Info("api").State == api.Paused })
	h.Sbx("ttl", "api", "--idle", "off")
	pid := ps(h, "api").Sessions[0].PID
	h.Sbx("kill", "api", "main")
	h.Expect("api", fmt.Sprintf("test -e /proc/%d || echo gone", pid), "gone")
	rig.Equal(t, "sessions", len(ps(h, "api").Sessions), 0)
}

func TestJobs(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "api")
	c := h.Client()

	const script = `echo one; until [ -e go ]; do sleep 0.1; done; echo two >&2; printf '\033[31mred\033[m\033]0;title\a\377'; exit 4`
	rig.Equal(t, "the ID", h.Sbx("exec", "api", "-d", "--", "sh", "-c", script), "1")
	h.Eventually("it has printed", func() bool { return h.Sbx("logs", "api", "--job", "1") == "one" })
	read, err := c.ProcessOutput(t.Context(), "api", 1, 2)
	if err != nil || read.Offset != 2 || read.NextOffset != 4 || read.Exit != nil || len(read.Output) != 1 || string(read.Output[0].Data) != "e\n" {
		t.Fatalf("got %+v, %v", read, err)
	}
	if _, err := c.ProcessOutput(t.Context(), "api", 1, 5); err == nil || !strings.Contains(err.Error(), "past the 4 bytes") {
		t.Fatalf("an offset past the end gave %v", err)
	}
	h.Sbx("pause", "api")
	followed := h.Start(h.Command("logs", "api", "--job", "1", "--follow", "--raw"))
	h.Sh("api", "touch go")
	if r := followed(); r.Code != 0 || r.Stdout != "one\n\x1b[31mred\x1b[m\x1b]0;title\a\xff" || r.Stderr != "two\nsbx: job 1 ended with code 4\n" {
		t.Fatal(r)
	}
	if read, err = c.ProcessOutput(t.Context(), "api", 1, read.NextOffset); err != nil || read.Offset != 4 || read.Exit == nil || read.Exit.Code != 4 {
		t.Fatalf("got %+v, %v", read, err)
	}
	rig.Equal(t, "the text", h.Sbx("logs", "api", "--job", "1"), "one\n\x1b[31mred\x1b[m"+`\xff`)
	if lines := h.Sbx("logs", "api", "--job", "1", "--json"); !strings.Contains(lines, `{"line":"two","stream":"stderr"}`) {
		t.Fatal(lines)
	}

	t.Log("a kill takes the children too, in whatever process group")
	id := h.Sbx("exec", "api", "-d", "--", "bash", "-c", "trap 'echo reloaded' HUP; set -m; sleep 1001 & echo ready; while :; do wait; done")
	h.Eventually("it is ready", func() bool { return h.Sbx("logs", "api", "--job", id) == "ready" })
	h.Sbx("kill", "api", id, "--signal", "sighup")
	h.Eventually("it has the signal", func() bool { return h.Sbx("logs", "api", "--job", id) == "ready\nreloaded" })
	h.Refused(125, "is a job of api", "attach", "api", id)
	h.Sbx("kill", "api", id)
	h.Expect("api", "pgrep -x sleep || echo none", "none")
	rig.Equal(t, "exit code", ps(h, "api").Jobs[1].Exit.Code, 143)
	h.Sbx("kill", "api", id)
	if log := h.Sbx("audit", "api"); !strings.Contains(log, `\"kill\"`) || strings.Contains(log, `\"read\"`) {
		t.Errorf("want the kills in the audit log, and no polls:\n%s", log)
	}
	h.Refused(1, "has ended", "kill", "api", id, "--signal", "9")
	h.Refused(1, `no job or session "9"`, "logs", "api", "--job", "9")
	if r := h.Try("exec", "api", "-d", "--", "no-such-program"); r.Code != 127 || r.Stdout != "" || !strings.Contains(r.Stderr, "command not found") {
		t.Fatal(r)
	}

	t.Log("output that nobody reads does not pile up in the agent")
	id = h.Sbx("exec", "api", "-d", "--", "sh", "-c", "sleep 0.5; yes | head -c 200000000")
	var last *api.Process
	for event, err := range c.Events(t.Context(), api.EventsRequest{Measure: true}) {
		if rig.Must(t, err); event.Workload != nil && len(event.Workload.Processes) == 4 && event.Workload.Processes[3].Exit != nil {
			last = &event.Workload.Processes[3]
			break
		}
	}
	h.Expect("api", `awk '/^VmRSS/ { print ($2 < 120000) ? "small" : $2 }' /proc/1/status`, "small")
	if read, err = c.ProcessOutput(t.Context(), "api", last.ID, 0); err != nil || read.Offset != last.DroppedBytes || read.NextOffset != 200000000 || read.NextOffset-read.Offset < 1<<20 {
		t.Fatalf("got %d to %d, %v", read.Offset, read.NextOffset, err)
	}
	if r := h.Try("logs", "api", "--job", id); !strings.Contains(r.Stderr, "no longer kept") {
		t.Fatal(r.Stderr)
	}

	h.Sbx("stop", "api")
	rig.Equal(t, "jobs", len(ps(h, "api").Jobs), 0)
	h.Refused(1, "is stopped", "kill", "api", "1")
	rig.Equal(t, "states", h.States(), "api=stopped")
}

func TestKillingAJobThatIgnoresSIGTERM(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "api")
	id := h.Sbx("exec", "api", "-d", "--", "sh", "-c", "trap '' TERM; echo ready; sleep 1000")
	h.Eventually("it is ready", func() bool { return h.Sbx("logs", "api", "--job", id) == "ready" })
	h.Sbx("kill", "api", id)
	rig.Equal(t, "exit code", ps(h, "api").Jobs[0].Exit.Code, 137)
}

func TestASessionOutlivesTheLinkToARemoteHost(t *testing.T) {
	t.Parallel()
	server, laptop := rig.New(t), rig.New(t, "TERM=xterm")
	options := startStockSSHD(sshHost{Host: server})
	server.Sbx("create", "api")
	bin := shortDir(t)
	server.WriteFiles(bin, map[string]string{
		"ssh": fmt.Sprintf("#!/bin/sh\necho $$ >%s/pid\nexec %s %s \"$@\"\n", bin, rig.Need(t, "ssh"), strings.Join(options, " ")),
		"sbx": fmt.Sprintf("#!/bin/sh\nSBX_HOME='%s' exec '%s' \"$@\"\n", server.Home, server.Program),
	})
	server.Output(server.Tool("chmod", "+x", bin+"/ssh", bin+"/sbx"))
	h := laptop.With("SBX_HOST=ssh://127.0.0.1"+bin+"/sbx", "PATH="+bin+":"+os.Getenv("PATH"))

	terminal := h.Terminal(h.Command("attach", "api", "work"))
	terminal.Await("dev@api")
	terminal.Type("kept=$((6*7)); echo before-$kept\r")
	terminal.Await("before-42")
	link, err := strconv.Atoi(strings.TrimSpace(readText(t, bin, "pid")))
	rig.Must(t, err)
	rig.Must(t, syscall.Kill(link, syscall.SIGKILL))
	terminal.Await("`sbx attach api work` rejoins")
	rig.Equal(t, "exit code", terminal.Wait(), 125)

	terminal = h.Terminal(h.Command("attach", "api", "work"))
	terminal.Await("before-42")
	terminal.Type("echo after-$kept\r")
	terminal.Await("after-42")
	terminal.Type(detachKeys)
	rig.Equal(t, "exit code", terminal.Wait(), 0)
}

func TestAnOlderAgentHasJobsButNoSessions(t *testing.T) {
	rig.Long(t)
	t.Parallel()
	h := rig.New(t)
	h.Program = rig.Release(t, "6d145a96eab30006eb9b4658ede4b227e6a1ce30")
	h.Sbx("create", "old")
	h.Sbx("daemon", "stop")
	h.Program = rig.Binary()
	id := h.Sbx("exec", "old", "-d", "--", "sleep", "1000")
	for _, supervisor := range []string{"older", "new"} {
		t.Log("the supervisor is", supervisor)
		h.Refused(125, "booted by an older sbx", "attach", "old")
		h.Refused(1, "booted by an older sbx", "logs", "old", "--job", id)
		h.Sbx("pause", "old")
	}
	h.Sbx("kill", "old", id)
	h.Sbx("logs", "old", "--job", id, "--follow")
	rig.Equal(t, "exit code", ps(h, "old").Jobs[0].Exit.Code, 143)
	h.Sbx("stop", "old")
	expectScrollback(h, "old", "main", "dev@old")
}

// expectScrollback attaches with no input, which detaches once the scrollback has been sent.
func expectScrollback(h *rig.Host, name, session, want string) {
	h.T.Helper()
	c := h.Client()
	h.Eventually("the scrollback has "+want, func() bool {
		p, err := c.AttachSession(h.T.Context(), name, session, api.ExecRequest{})
		rig.Must(h.T, err)
		var shown strings.Builder
		_, err = p.Wait(client.Streams{Stdout: &shown})
		rig.Must(h.T, err)
		return strings.Contains(shown.String(), want)
	})
}
