package e2e

import (
	"context"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

func TestAKeyOutlivesADaemonThatDiesJustAfterTheWork(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	twice := func(key string, call func(context.Context, *client.Client) (made string, _ error)) string {
		t.Helper()
		ctx := client.WithIdempotencyKey(t.Context(), key)
		h.Arm("result-unrecorded", "kill")
		if _, err := call(ctx, h.Client()); err == nil {
			t.Fatalf("the daemon outlived the %s", key)
		}
		made, err := call(ctx, h.Client())
		rig.Must(t, err)
		return made
	}
	rig.Equal(t, "created", twice("create", func(ctx context.Context, c *client.Client) (string, error) {
		w, err := c.Create(ctx, api.CreateRequest{})
		return w.Name, err
	}), "box")
	rig.Equal(t, "forked", twice("fork", func(ctx context.Context, c *client.Client) (names string, _ error) {
		forks, err := c.Fork(ctx, "box", api.ForkRequest{Count: 2})
		for _, w := range forks {
			names += w.Name + " "
		}
		return names, err
	}), "box-1 box-2 ")
	taken := twice("snapshot", func(ctx context.Context, c *client.Client) (string, error) {
		s, err := c.Snapshot(ctx, "box", api.SnapshotRequest{})
		return s.Name, err
	})
	kept := twice("restore", func(ctx context.Context, c *client.Client) (string, error) {
		r, err := c.Restore(ctx, "box", api.RestoreRequest{Snapshot: taken})
		return r.Kept.Name, err
	})
	rig.Equal(t, "volume", twice("volume", func(ctx context.Context, c *client.Client) (string, error) {
		v, err := c.CreateVolume(ctx, api.VolumeRequest{Name: "v"})
		return v.Name, err
	}), "v")
	rig.Equal(t, "states", h.States(), "box=running box-1=running box-2=running")
	rig.Equal(t, "snapshots", h.Sbx("snapshot", "ls", "-q"), taken+"\n"+kept)
}
