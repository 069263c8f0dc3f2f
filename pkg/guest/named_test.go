package guest_test

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"sbx/internal/proto/agentclient"
	"sbx/internal/proto/agentproto"
	"sbx/internal/sys/payload"
	"sbx/pkg/api"
)

func sessionCall(op, name string, argv ...string) agentproto.Command {
	return agentproto.Command{Argv: agentproto.ProcessCall{Op: op, Session: name}.Argv(argv...)}
}

func (b *box) join(name string, argv ...string) *agentclient.Process {
	b.t.Helper()
	return b.start(sessionCall(agentproto.SessionJoin, name, argv...))
}

func TestASessionNeedsNothingOfTheImage(t *testing.T) {
	b := startBox(t, "bare")
	b.hello(agentproto.Hello{Hostname: "bare", User: "65532"})
	// With the race detector the program is dynamic, and starts as the agent does: through a loader of its own.
	agent, err := payload.ContainerArgv(make([]byte, ed25519.PublicKeySize))
	check(t, err)
	serve := append(agent[:slices.Index(agent, payload.Role)], roleServe, "tcp", "127.0.0.1:7007")
	readUntil(t, b.join("echo", serve...).Stdout, "listening")
	b.reconnect()
	b.hello(agentproto.Hello{User: "65532"})
	readUntil(t, b.join("echo").Stdout, "listening")
	equal(t, b.finish(b.join("shell")).code, 127)
}

func TestAQueryIsAnsweredOnce(t *testing.T) {
	b := newBox(t)
	const ask = `stty -echo; printf '\e[c'; read -rd c answer; echo "got ${answer#?}"; read -r; printf 'asking\e[6n.'; read -r`
	equal(t, b.finish(b.start(sessionCall(agentproto.SessionOpen, "main", "bash", "-c", ask))).code, 0)
	// A viewer would be asked in the agent's place, so none joins before the answer.
	for read := (agentproto.Command{Argv: agentproto.ProcessCall{Op: agentproto.ProcessRead, ID: 1}.Argv()}); ; {
		var output api.ProcessOutput
		check(t, json.Unmarshal([]byte(b.finish(b.start(read)).stdout), &output))
		if len(output.Output) > 0 && strings.Contains(string(output.Output[0].Data), "got") {
			break
		}
	}
	typing, watching := b.join("main"), b.join("main")
	readUntil(t, typing.Stdout, "got [?62;22\r\n")
	readUntil(t, watching.Stdout, "got [?62;22\r\n")
	send(t, typing.Stdin, "\n")
	readUntil(t, typing.Stdout, "asking\x1b[6n.")
	send(t, typing.Stdin, "\n")
	equal(t, b.finish(watching), outcome{stdout: "asking."})
}

func TestManyWhoOpenASessionAtOnceShareIt(t *testing.T) {
	b := newBox(t)
	var opening sync.WaitGroup
	for range 8 {
		opening.Go(func() {
			if _, err := b.Start(b.ctx, sessionCall(agentproto.SessionJoin, "main", "cat")); err != nil {
				t.Error(err)
			}
		})
	}
	opening.Wait()
	list, err := b.Processes(b.ctx)
	check(t, err)
	equal(t, fmt.Sprint(len(list), list[0].Clients), "1 8")
}
