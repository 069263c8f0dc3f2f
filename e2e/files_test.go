package e2e

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func errorCode(err error) string {
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure.Code
	}
	return fmt.Sprint(err)
}

func TestFileCallsHaveTheUsersRights(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "w")
	c, ctx, own := h.Client(), t.Context(), client.FileOptions{}
	h.Sh("w", "sudo install -d -m 700 /private; sudo touch /private/key; mkdir -p ~/d/sub; echo old >~/d/f; ln ~/d/f ~/hard; ln -s /private ~/d/link")
	watch, err := c.StartWatch(ctx, "w", "~/d", api.WatchRequest{Recursive: true}, own)
	rig.Must(t, err)

	for what, attempt := range map[string]func(client.FileOptions) error{
		"stat":  func(o client.FileOptions) error { _, err := c.StatFile(ctx, "w", "/private/key", o); return err },
		"tree":  func(o client.FileOptions) error { _, err := c.ListTree(ctx, "w", "/private", 1, o); return err },
		"mkdir": func(o client.FileOptions) error { _, err := c.MakeDirectory(ctx, "w", "/made/below", o); return err },
		"watch": func(o client.FileOptions) error {
			_, err := c.StartWatch(ctx, "w", "/private", api.WatchRequest{}, o)
			return err
		},
		"store": func(o client.FileOptions) error {
			_, err := c.StoreFile(ctx, "w", "/stored", strings.NewReader("text"), nil, o)
			return err
		},
		"read": func(o client.FileOptions) error {
			r, err := c.ReadFile(ctx, "w", "/private/key", o)
			if err == nil {
				r.Close()
			}
			return err
		},
	} {
		if err := attempt(own); err == nil || !strings.Contains(err.Error(), "permission denied") {
			t.Errorf("%s as the user: %v", what, err)
		}
		rig.Must(t, attempt(client.FileOptions{Privileged: true}))
	}
	h.Expect("w", "stat -c %U /made /made/below /stored | sort -u", "dev")
	rig.Equal(t, "removing root's file", errorCode(c.RemoveFile(ctx, "w", "/private/key", false, own)), "conflict")
	rig.Equal(t, "removing a full directory", errorCode(c.RemoveFile(ctx, "w", "~/d", false, own)), "conflict")
	rig.Equal(t, "removing nothing", errorCode(c.RemoveFile(ctx, "w", "absent", true, own)), "not_found")
	_, err = c.MakeDirectory(ctx, "w", "~/d", own)
	rig.Equal(t, "making it again", errorCode(err), "exists")

	broken := errors.New("the source broke")
	_, err = c.StoreFile(ctx, "w", "~/d/f", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken)), nil, own)
	rig.Equal(t, "a broken upload", errors.Is(err, broken), true)
	h.Expect("w", "cat ~/d/f", "old")
	_, err = c.StoreFile(ctx, "w", "~/d/f", strings.NewReader("new"), nil, own)
	rig.Must(t, err)
	h.Expect("w", "cat ~/hard", "new")
	_, err = c.MoveFile(ctx, "w", "~/d/f", "~/d/sub/g", own)
	rig.Must(t, err)

	tree, err := c.ListTree(ctx, "w", "~/d", 9, own)
	rig.Must(t, err)
	var listed []string
	for _, f := range tree {
		listed = append(listed, f.Path+" "+f.Type+f.Target)
	}
	rig.Equal(t, "the tree", strings.Join(listed, ", "), "/home/dev/d/link link/private, /home/dev/d/sub directory, /home/dev/d/sub/g file")
	changes, err := c.PollWatch(ctx, "w", watch.ID)
	rig.Must(t, err)
	rig.Equal(t, "the changes", fmt.Sprint(changes), "[{written f <nil> <nil>} {renamed f <nil> <nil>} {created sub/g <nil> <nil>}]")
	rig.Must(t, c.StopWatch(ctx, "w", watch.ID))
	rig.Equal(t, "stopping it again", errorCode(c.StopWatch(ctx, "w", watch.ID)), "not_found")
}

func TestAStalledFollowerKeepsNoWorkspaceFromPausing(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "w")
	c, ctx := h.Client(), t.Context()
	flood := api.ProcessRequest{ExecRequest: api.ExecRequest{Argv: api.Argv{"sh", "-c", "head -c 50M /dev/zero; echo done; exit 3"}}, Tag: "flood"}
	var lost error
	for e, err := range c.RunProcess(ctx, "w", flood) {
		if lost = err; e.Process != nil {
			// Its pipe is full once the agent has stopped reading.
			h.Eventually("the command is held up", func() bool {
				return h.Sh("w", `at() { grep ^State /proc/$(pgrep -x head)/status; }; at; sleep .1; at`) == "State:\tS (sleeping)\nState:\tS (sleeping)"
			})
			h.Sbx("pause", "w")
		}
	}
	rig.Equal(t, "the stream's end", errorCode(lost) == "unavailable" || errorCode(lost) == "conflict" || errorCode(lost) == "canceled", true)
	p, err := c.FindProcess(ctx, "w", 0, "flood")
	rig.Must(t, err)
	var tail []byte
	for e, err := range c.FollowProcess(ctx, "w", p.ID) {
		if rig.Must(t, err); e.Output != nil {
			tail = append(tail[max(len(tail)-5, 0):], e.Output.Data...)
		} else if e.Exit != nil {
			tail = fmt.Append(tail, e.Exit.Code)
		}
	}
	rig.Equal(t, "the end", string(tail[len(tail)-6:]), "done\n3")
	_, err = c.FindProcess(ctx, "w", 0, "flood")
	rig.Equal(t, "a command whose end was told", errorCode(err), "not_found")
}
