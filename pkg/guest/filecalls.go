package guest

import (
	"context"
	"encoding/json"
	"net/http/httputil"
	"path"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/filecopy"
	"sbx/internal/proto/sessionproto"
	"sbx/pkg/api"
	"sbx/pkg/guest/internal/fileops"
)

// serveFiles serves a command whose program is [agentproto.ProgramFiles].
func (c *connection) serveFiles(request ssh.NewChannel, asked agentproto.Command) {
	var call agentproto.FileCall
	if len(asked.Argv) < 2 || len(asked.Argv) > 4 || json.Unmarshal([]byte(asked.Argv[1]), &call) != nil {
		refuse(request, problem.New(problem.Invalid, "%s is for sbx's own use", agentproto.ProgramFiles))
		return
	}
	cmd, err := c.agent.newCommand(asked.User, "", nil)
	if err != nil {
		refuse(request, err)
		return
	}
	var paths [2]string
	for i, name := range asked.Argv[2:] {
		paths[i] = path.Clean(cmd.resolve(name))
	}
	actor := actorFor(cmd.user, call.Privileged)
	c.serveInside(request, func(ctx context.Context, channel ssh.Channel) syscall.WaitStatus {
		var answer any
		var err error
		switch name := paths[0]; call.Op {
		case agentproto.FileRead:
			return reported(channel, actor.Do(func() error { return filecopy.ReadFile(channel, name, call.Offset) }))
		case agentproto.WatchStream:
			frames := sessionproto.NewFrames(channel)
			return reported(channel, actor.Stream(ctx, name, call, func(e api.FileEvent) error { return frames.WriteJSON(agentproto.FrameChange, e) }))
		case agentproto.FileStat:
			answer, err = actor.Stat(name)
		case agentproto.FileTree:
			answer, err = actor.Tree(ctx, name, call.Depth)
		case agentproto.FileMakeDirectory:
			answer, err = actor.MakeDirectory(name)
		case agentproto.FileMove:
			answer, err = actor.Move(name, paths[1])
		case agentproto.FileRemove:
			err = actor.Remove(name, call.Recursive)
		case agentproto.FileStore:
			answer, err = actor.Store(name, httputil.NewChunkedReader(channel), call.Metadata)
		case agentproto.WatchStart:
			answer, err = c.agent.watches.Start(actor, name, call, &c.agent.activity)
		case agentproto.WatchPoll:
			answer, err = c.agent.watches.Poll(call.Watch)
		case agentproto.WatchStop:
			err = c.agent.watches.Stop(call.Watch)
		default:
			return agentproto.CodeUnknownProgram << 8
		}
		if err == nil {
			err = json.NewEncoder(channel).Encode(answer)
		}
		return reported(channel, err)
	})
}

func actorFor(user *account, privileged bool) fileops.Actor {
	actor := fileops.Actor{As: user.do, UserName: namesIn("/etc/passwd", 7), GroupName: namesIn("/etc/group", 4)}
	if privileged {
		actor.Owner = &fileops.Owner{UID: int(user.uid), GID: int(user.gid)}
	}
	if privileged || user.uid == 0 && user.gid == 0 {
		actor.As = func(work func() error) error { return work() }
	}
	return actor
}

// namesIn reads passwd or group when the first name is wanted. An ID that has none is its own.
func namesIn(file string, fields int) func(id uint32) string {
	text := sync.OnceValue(func() string {
		data, _ := readFile(file) // an image need not have it
		return string(data)
	})
	known := map[uint32]string{}
	return func(id uint32) string {
		if known[id] == "" {
			known[id] = strconv.FormatUint(uint64(id), 10)
			if entry := findEntry(text(), known[id], fields); entry != nil {
				known[id] = entry[0]
			}
		}
		return known[id]
	}
}
