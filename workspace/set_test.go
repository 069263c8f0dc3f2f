package workspace

import (
	"fmt"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/state/hook"
	"sbx/internal/state/machine"
	"sbx/pkg/api"
)

// setAll puts one mark into each kind of setting.
func setAll(mark string) api.SetRequest {
	return api.SetRequest{Env: map[string]string{"MARK": mark}, Labels: map[string]string{"mark": mark}, OnStart: []string{mark}, ClearOnStart: true}
}

func (h *fakeHost) marksOf(name string) string {
	w, err := h.manager.observe(name)
	h.must(err)
	return fmt.Sprint(w.record.Env["MARK"], " ", w.record.Labels["mark"], " ", strings.Join(w.startCommands(), ","))
}

func TestSettingsChangeTogetherOrNotAtAll(t *testing.T) {
	for _, state := range []string{"start", "pause", "stop"} {
		t.Run(state, func(t *testing.T) {
			h, seen := newFakeHost(t), map[string]bool{}
			h.must(h.operation("create a").run())
			for _, what := range faults {
				for step, struck := 0, what; struck != ""; step++ {
					h.must(h.operation("set a old").run())
					h.must(h.operation(state + " a").run())
					var err error
					struck, err = h.run(h.operation("set a new").run, what, step)
					now := h.marksOf("a")
					if seen[now] = true; now != "new new new" && (err == nil || now != "old old old") {
						t.Fatalf("%q at step %d gave the error %v, and left %q", struck, step, err, now)
					}
					h.must(errorOf(h.manager.Fork(t.Context(), "a", api.ForkRequest{Name: "b", Paused: true})))
					if forked := h.marksOf("b"); forked != now {
						t.Fatalf("after %q at step %d there is %q, and a fork gets %q", struck, step, now, forked)
					}
					h.must(h.operation("rm-force b").run())
				}
			}
			if len(seen) != 2 {
				t.Errorf("no fault came before the commit: %v", seen)
			}
		})
	}
}

func TestSet(t *testing.T) {
	h, ctx := newFakeHost(t), t.Context()
	h.must(errorOf(h.manager.Create(ctx, api.CreateRequest{
		Name: "a", Template: "empty", Env: map[string]string{"A": "1", "B": "2"},
		Containment: api.Containment{Secrets: []api.Secret{{Name: "TOKEN", Value: "a-long-secret", Hosts: []string{"example.com"}}}},
	})))
	h.must(h.operation("stop a").run())
	dir := h.home.Workspace("a").Machine()
	contents, err := machine.Read(dir)
	h.must(err)
	contents.OnStart = []hook.Sequence{{Hooks: []hook.Hook{{Name: "postStartCommand", Commands: []hook.Command{{Argv: hook.Shell("own")}}}}}}
	h.must(contents.Write(dir))

	for _, step := range []struct {
		req  api.SetRequest
		want string
	}{
		{api.SetRequest{UnsetEnv: []string{"A", "B"}, Env: map[string]string{"B": "", "C": "3"}, OnStart: []string{"x", "y", "x"}}, "{[B C] map[] [x y]}"},
		{api.SetRequest{Labels: map[string]string{"k": "v"}, OnStart: []string{"z", "x"}, UnsetOnStart: []string{"y"}}, "{[B C] map[k:v] [x z]}"},
		{api.SetRequest{UnsetLabels: []string{"k"}, OnStart: []string{"z"}, ClearOnStart: true}, "{[B C] map[] [z]}"},
	} {
		if got, err := h.manager.Set(ctx, "a", step.req); err != nil || fmt.Sprint(got) != step.want {
			t.Fatalf("%+v gave %v: %v", step.req, got, err)
		}
	}
	if contents, err = machine.Read(dir); err != nil || len(contents.OnStart) != 2 || contents.OnStart[0].Hooks[0].Name != "postStartCommand" {
		t.Errorf("the machine has %+v: %v", contents.OnStart, err)
	}

	for cause, req := range map[string]api.SetRequest{
		`no variable "A"`:        {UnsetEnv: []string{"A=a-long-secret"}},
		"no label":               {UnsetLabels: []string{"k"}},
		"no start command":       {UnsetOnStart: []string{"own"}},
		"cannot name an":         {Env: map[string]string{"A B": ""}},
		"cannot be run":          {OnStart: []string{" "}},
		"are too many":           {OnStart: strings.Fields("a b c d e f g h i j k l m n o p")},
		"is a secret":            {UnsetEnv: []string{"TOKEN"}},
		"both a secret and":      {Env: map[string]string{"TOKEN": "x"}},
		"holds the value of the": {Env: map[string]string{"URL": "https://me:a-long-secret@example.com"}},
	} {
		req.Labels = map[string]string{"with": "it"}
		_, err := h.manager.Set(ctx, "a", req)
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "long-secret") || problem.From(err).Hint == "" {
			t.Errorf("want %q, got %v", cause, err)
		}
		if got, _ := h.manager.Settings(ctx, "a"); fmt.Sprint(got) != "{[B C] map[] [z]}" {
			t.Fatalf("the refusal %q left %v", cause, got)
		}
	}
}
