package workspace

import (
	"errors"
	"os"
	"strings"
	"testing"

	"sbx/internal/base/fault"
	"sbx/internal/base/problem"
	"sbx/internal/testkit/testbucket"
	"sbx/pkg/api"
	"sbx/workspace/internal/layerstore"
)

// A storedHost has the paused workspace a, and a store in memory.
type storedHost struct {
	*fakeHost
	objects *testbucket.Bucket
	files   string
}

func newStoredHost(t *testing.T) *storedHost {
	for _, name := range []string{"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"} {
		t.Setenv(name, "")
	}
	h := &storedHost{fakeHost: newFakeHost(t), objects: new(testbucket.Bucket)}
	h.must(h.operation("create a").run())
	h.write("a", strings.Repeat("too long for a manifest ", 500))
	h.must(h.operation("pause a").run())
	h.files = h.filesOfA()
	return h
}

// withStore gives the manager of the moment, since a kill replaces it.
func (h *storedHost) withStore() *Manager {
	h.must(h.manager.UseStore("s3://bucket/p"))
	h.manager.stores.buckets.Store([2]string{"bucket", ""}, reached{Store: layerstore.Store{Objects: h.objects}})
	return h.manager
}

func (h *storedHost) offload() error {
	_, err := h.withStore().Offload(h.t.Context(), "a", api.StoreRequest{})
	return err
}

func (h *storedHost) recall() error {
	_, err := h.withStore().Recall(h.t.Context(), "a")
	return err
}

func (h *storedHost) filesOfA() string {
	files, err := os.ReadFile(filesIn(h.home.Workspace("a").Machine().Disk()))
	h.must(err)
	return string(files)
}

func (h *storedHost) offloads() int {
	_, pruneErr := h.withStore().PruneStore(h.t.Context(), api.StoreRequest{})
	list, err := h.manager.ListStored(h.t.Context(), api.ListStoredRequest{Kind: api.StoredOffload})
	h.must(errors.Join(pruneErr, err))
	return len(list)
}

// isWhole prunes first, so that it also fails if the store has let go of something that is needed.
func (h *storedHost) isWhole(when string) {
	h.t.Helper()
	h.offloads()
	w, err := h.manager.Get("a")
	h.must(errors.Join(err, h.recall()))
	saved, err := readMemory(h.home.Workspace("a").Machine())
	if w.State != api.Paused || h.filesOfA() != h.files || saved.Files != h.files || h.offloads() != 0 {
		h.t.Fatalf("%s: it is %s, with %d offloads left: %v", when, w.State, h.offloads(), err)
	}
}

func TestEveryStepOfAMoveThroughAStoreCanFailOrBeKilled(t *testing.T) {
	for _, verb := range []string{"offload", "recall", "adopt"} {
		t.Run(verb, func(t *testing.T) {
			h := newStoredHost(t)
			h.objects.Before = func(string, string) error { return fault.At("request") }
			backup, err := h.withStore().Backup(t.Context(), "a", api.BackupRequest{})
			h.must(err)
			adopt := func() error {
				_, err := h.withStore().Adopt(t.Context(), api.AdoptRequest{Address: backup.Address})
				return err
			}
			for _, what := range []string{failure, killDaemon} {
				step := 0
				for struck := what; struck != ""; step++ {
					switch verb {
					case "offload":
						struck, _ = h.run(h.offload, what, step)
					case "recall":
						h.must(h.offload())
						struck, _ = h.run(h.recall, what, step)
					case "adopt":
						h.must(h.manager.Drop(t.Context(), "a", api.DropRequest{ID: backup.WorkspaceID}))
						if struck, err = h.run(adopt, what, step); err != nil && !h.manager.exists("a") {
							h.must(adopt())
						}
					}
					h.isWhole(what)
				}
				if step < 10 {
					t.Fatalf("it has only %d steps", step)
				}
			}
		})
	}
}

func TestAWorkspaceThatIsUsedWhileItIsSentStays(t *testing.T) {
	h := newStoredHost(t)
	h.objects.Before = func(verb, key string) error {
		if verb == "put" && strings.Contains(key, "/offload-") {
			h.must(h.operation("start a").run())
			h.write("a", "later")
			h.must(h.operation("pause a").run())
			h.files = h.filesOfA()
		}
		return nil
	}
	if err := h.offload(); !errors.Is(err, errInUse) {
		t.Fatal(err)
	}
	h.isWhole("after the offload gave way")
}

func TestAnOffloadLastsAsLongAsItsWorkspaceCanBeUndeleted(t *testing.T) {
	h := newStoredHost(t)
	h.must(errors.Join(h.offload(), h.operation("rm a").run()))
	if h.offloads() != 1 {
		t.Fatal("the removal deleted it")
	}
	w, err := h.manager.Undelete(t.Context(), "a", api.UndeleteRequest{})
	h.must(errors.Join(err, h.recall()))
	if _, noMemory := readMemory(h.home.Workspace("a").Machine()); w.State != api.Stopped || w.Offloaded == "" || h.filesOfA() != h.files || noMemory == nil {
		t.Fatalf("it came back %s, from %q", w.State, w.Offloaded)
	}
	h.must(errors.Join(h.offload(), h.operation("rm-force a").run()))
	if h.offloads() != 0 {
		t.Fatal("it outlasts its workspace")
	}
}

func TestATokenHasOnlyTheDaemonsStore(t *testing.T) {
	h := newStoredHost(t)
	h.must(h.operation("snapshot a s").run())
	ctx, m := WithOwnStoreOnly(t.Context()), h.withStore()
	for address, own := range map[string]bool{
		"": true, "other": true, "s3://bucket/p": true, "s3://bucket/p/x": true,
		"s3://bucket/": false, "s3://bucket/q/": false, "s3://bucket/p2/x": false, "s3://bucket/p/tenants/t/x": false,
	} {
		if _, err := m.ExportToStore(ctx, "s", api.ExportRequest{Address: address}); own && err != nil || !own && !problem.Is(err, problem.Forbidden) {
			t.Errorf("an export to %q: %v", address, err)
		}
	}
	if _, err := m.ListStored(ctx, api.ListStoredRequest{StoreRequest: api.StoreRequest{Store: "s3://bucket/p/tenants/t"}}); !problem.Is(err, problem.Forbidden) {
		t.Errorf("a listing of a tenant's: %v", err)
	}
}
