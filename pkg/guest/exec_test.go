package guest_test

import (
	"io"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

func TestArgumentsArriveUnchanged(t *testing.T) {
	b := newBox(t)
	equal(t, b.run("printf", "[%s]", "a b", "", "$HOME", "it's", "*", "\xff\xfe"), outcome{stdout: "[a b][][$HOME][it's][*][\xff\xfe]"})

	long := strings.Repeat("x", 100_000)
	equal(t, b.run("sh", "-c", `printf %s "$@" | wc -c`, "sh", long, long, long, long).stdout, "400000\n")
	_, err := b.Start(b.ctx, agentproto.Command{Argv: []string{strings.Repeat(long, 100)}})
	equal(t, problem.Is(err, problem.Invalid), true)
}

func TestExitCodes(t *testing.T) {
	b := newBox(t)
	b.sh("touch plain")
	equal(t, b.run("sh", "-c", "echo out; echo err >/dev/stderr; exit 5"), outcome{"out\n", "err\n", 5})
	equal(t, b.run("bash", "-c", "kill -KILL $$").code, 137)
	equal(t, b.run("bash", "-c", "kill -40 $$").code, 168)
	equal(t, b.run("absent"), outcome{"", "sbx: absent: command not found\n", 127})
	equal(t, b.run("./absent"), outcome{"", "sbx: ./absent: no such file or directory\n", 127})
	equal(t, b.run("./plain"), outcome{"", "sbx: ./plain: permission denied\n", 126})
	equal(t, b.finish(b.start(agentproto.Command{Argv: []string{"absent"}, TTY: &agentproto.TTY{}})), outcome{"sbx: absent: command not found\r\n", "", 127})
}

func TestUserDirectoryAndEnvironment(t *testing.T) {
	b := newBox(t)
	equal(t, b.sh("id -u; id -G; pwd; echo $HOME $USER $COLOUR"), "1000\n1000 50\n/work\n/home/dev dev red")
	equal(t, b.shAs("root", "id -u; id -G; echo $HOME"), "0\n0\n/root")
	equal(t, b.shAs("4321:staff", "id -u; id -G"), "4321\n50")
	equal(t, b.sh("bash -lc 'echo $PATH'"), "/opt/tools:/usr/local/sbin:/usr/bin:/bin")
	// Signals 1 to 31: glibc's posix_spawn, which make uses, leaves its own two ignored.
	equal(t, b.sh("grep -E 'SigIgn|SigBlk' /proc/self/status | grep -c '[08]0000000$'; ls /proc/self/fd"), "2\n0\n1\n2\n3")

	b.sh("mkdir sub")
	command := script("pwd; echo $COLOUR")
	command.Workdir, command.Env = "sub", []string{"COLOUR=bl\xe9"}
	equal(t, b.finish(b.start(command)).stdout, "/work/sub\nbl\xe9\n")

	b.shAs("root", "mkdir -m 700 /private; rm -r /work")
	equal(t, b.sh("pwd"), "/home/dev")
	for code, commands := range map[problem.Code][]agentproto.Command{
		problem.NotFound: {{User: "stranger"}, {User: "dev:strangers"}, {Workdir: "/work"}},
		problem.Invalid:  {{Workdir: "/private"}},
	} {
		for _, command := range commands {
			if _, err := b.Start(b.ctx, command); !problem.Is(err, code) || problem.From(err).Hint == "" {
				t.Errorf("%+v: got %v, want %s with a hint", command, err, code)
			}
		}
	}
}

func TestStreams(t *testing.T) {
	b := newBox(t)
	data := strings.Repeat("0123456789\x00\xff", 500_000)
	p := b.start(agentproto.Command{Argv: []string{"cat"}})
	go func() {
		_, _ = io.WriteString(p.Stdin, data)
		p.Stdin.Close()
	}()
	equal(t, b.finish(p) == outcome{stdout: data}, true)

	// Output must be whole although a background process holds the stream.
	for _, tty := range []*agentproto.TTY{nil, {}} {
		command := script("trap '' HUP; sleep 1000 & head -c 3000000 /dev/zero")
		command.TTY = tty
		equal(t, len(b.finish(b.start(command)).stdout), 3000000)
	}
}

// logger writes far more than a stream holds, once told to.
const logger = "(until [ -e go ]; do sleep 0.02; done; head -c 5000000 /dev/zero && touch logged) &"

func TestBackgroundProcessOutlivesItsSession(t *testing.T) {
	b := newBox(t)
	b.sh(logger)
	b.await("touch go; [ -e logged ]")

	b.sh("rm go logged")
	p := b.start(agentproto.Command{TTY: &agentproto.TTY{Term: "dumb"}})
	send(t, p.Stdin, logger+"\nexit 3\n")
	equal(t, b.finish(p).code, 3)
	b.await("touch go; [ -e logged ]")

	equal(t, b.run("sh", "-c", "yes & exit 4").code, 4)
}

func TestTerminal(t *testing.T) {
	b := newBox(t)
	command := script(`echo $TERM $(stty size) $(stat -c %U $(tty)); read; stty size; exec sleep 1000`)
	command.TTY = &agentproto.TTY{Term: "vt100", Cols: 100, Rows: 30}
	p := b.start(command)
	readUntil(t, p.Stdout, "vt100 30 100 dev\r\n")
	check(t, p.Resize(90, 20))
	b.await(`[ "$(stty size </dev/pts/0)" = "20 90" ]`)
	send(t, p.Stdin, "\n")
	readUntil(t, p.Stdout, "20 90\r\n")
	b.await("grep -qsx sleep /proc/*/comm")
	send(t, p.Stdin, "\x03")
	equal(t, b.finish(p).code, 130)
}

func TestSignalAndCloseReachTheGroup(t *testing.T) {
	b := newBox(t)
	const family = `sh -c 'echo $$ >pid; echo up; exec sleep 1000' & wait`
	p := b.start(script(family))
	readUntil(t, p.Stdout, "up\n")
	equal(t, problem.Is(p.Signal("NONE"), problem.Invalid), true)
	check(t, p.Signal("TERM"))
	equal(t, b.finish(p).code, 143)
	b.await("[ ! -e /proc/$(cat pid) ]") // a zombie would still be listed

	// The hang-up counts even if the connection ends right behind it.
	p = b.start(script(family))
	readUntil(t, p.Stdout, "up\n")
	check(t, p.Close())
	check(t, b.Close())
	b.reconnect()
	b.await("[ ! -e /proc/$(cat pid) ]")
}

func TestProcessesOutliveTheirConnection(t *testing.T) {
	for name, lose := range map[string]func(*box){
		"closed":     func(b *box) { b.Close(); b.reconnect() },
		"superseded": func(b *box) { b.reconnect(); b.hello(standardHello()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBox(t)
			old := b.Client
			var waits []func() (int, error)
			for i, tty := range []*agentproto.TTY{nil, {}} {
				// Nobody reads, so the writer is stuck until the agent drains.
				command := script(`echo up; head -c 9000000 /dev/zero || exit; read -t 2; echo $? >result$0`)
				command.Argv, command.TTY = append(command.Argv, string(rune('0'+i))), tty
				p := b.start(command)
				readUntil(t, p.Stdout, "up")
				waits = append(waits, p.Wait)
			}
			lose(b)
			<-old.Done()
			for _, wait := range waits {
				_, err := wait()
				equal(t, problem.Is(err, problem.Unavailable), true)
			}
			b.await("[ -s result0 -a -s result1 ]")
			equal(t, b.sh("cat result0 result1"), "142\n142") // timed out, where EOF gives 1
		})
	}
}

func TestSessionsLeaveNothingOpen(t *testing.T) {
	b := newBox(t)
	const count = "ls /proc/1/fd | wc -l"
	before := b.shAs("root", "sleep 0.1; "+count)
	for range 10 {
		b.run("true")
		b.run("absent")
		b.finish(b.start(agentproto.Command{Argv: []string{"true"}, TTY: &agentproto.TTY{}}))
		check(t, b.start(agentproto.Command{Argv: []string{"cat"}}).Close())
	}
	b.shAs("root", "until [ $("+count+") -le "+before+" ]; do sleep 0.02; done")
}
func TestAShellWithoutAConnectionEndsAfterItsJobs(t *testing.T) {
	b := newBox(t)
	for name, typed := range map[string]string{
		"idle": "", "nested": "bash --norc", "foreground": "cat fifo1", "background": "cat fifo2 &",
		"loop": "until test -e stop; do /bin/true; done", "builtins": "until test -e stop; do :; done",
	} {
		p := b.start(agentproto.Command{Argv: []string{"bash", "--norc"}, TTY: &agentproto.TTY{}})
		send(t, p.Stdin, "mkfifo fifo1 fifo2; echo $$ >"+name+"; echo up-$?; "+typed+"\n")
		readUntil(t, p.Stdout, "up-0")
	}
	b.reconnect()
	b.hello(standardHello())
	const alive = `alive() { for name in idle nested foreground background loop builtins; do test ! -e /proc/$(cat $name) || echo -n "$name "; done; }; `
	b.await(alive + `! alive | grep -qE 'idle|nested'`)
	equal(t, b.sh(alive+"sleep 2; alive; echo ."), "foreground background loop builtins .")
	b.sh("touch stop; echo >fifo1; echo >fifo2")
	b.await(alive + `test -z "$(alive)"`)
}
