package e2e

import (
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"sbx/e2e/internal/rig"
	ti "sbx/internal/testkit/testimage"
)

// runAgent has a script drive `sbx mcp` through the official client.
func runAgent(h *rig.Host, script string, flags ...string) {
	h.T.Helper()
	script, err := filepath.Abs("python/" + script)
	rig.Must(h.T, err)
	agent := h.Tool(rig.Python(h.T, "python"), append([]string{"-B", script, h.Program, "mcp"}, flags...)...)
	rig.Equal(h.T, "the agent", h.Output(agent), "done")
}

func TestMCPWithTheOfficialClient(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	repo := h.Repo("sums", map[string]string{
		"add.sh":  "echo $(($1 - $2))\n",
		"test.sh": "sum=$(sh add.sh 3 2); echo got $sum; [ $sum = 5 ]\n",
	})
	h.Sbx("create", "private")
	h.Sbx("snapshot", "private", "private")
	h.Sbx("create", "looser", "--label", "sbx.mcp=default", "--label", "sbx.mcp.policy=other")

	runAgent(h, "agent.py", "--repo", repo, "--allow", "allowed.test", "--max-workspaces", "6")
	rig.Equal(t, "states", h.States(), "again=running looser=running private=running try-2=running work=running")
	rig.Equal(t, "the push rule", h.Info("work").Push, "none")
}

func TestMCPIsGoodEnoughToCodeWith(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	repo := h.Repo("shop", map[string]string{
		".gitignore":             "deps/\n",
		"src/cart.py":            "\"\"\"A \"cart\".\"\"\"\n\ndef total(items):\n    return 0",
		"src/tests/test_cart.py": "assert total([1]) == 1\n",
	})
	registry := ti.NewRegistry(t)
	bare := registry.Push(t, "bare:v1", ti.New(t, v1.Config{User: "65532:65532"}, ti.Tar(ti.File("README", 0o644, "no programs"))))
	small := registry.Push(t, "small:v1", ti.New(t, v1.Config{}, busyboxLayer(h)))
	forgetLater(h, bare, small)
	h.Sbx("create", "bare", "--image", bare, "--repo", repo)
	h.Sbx("create", "small", "--image", small)
	h.Sbx("create", "held")
	h.Sbx("pause", "--hold", "held")
	runAgent(h, "agent_coding.py", "--repo", repo, "--all")
}

func TestMCPRunsCodeAndDrivesADesktop(t *testing.T) {
	t.Parallel()
	runAgent(rig.New(t), "agent_standins.py")
}

func TestMCPOnTheInterpreterAndDesktopTemplates(t *testing.T) {
	rig.Long(t)
	h := rig.New(t)
	// A first use builds the template, which takes longer than an agent's script may.
	for _, template := range []string{"code-interpreter-v1", "desktop"} {
		h.Sbx("run", "--template", template, "--", "true")
	}
	runAgent(h, "agent_templates.py", "--repo", h.Repo("project", map[string]string{"README": "a project"}))
}
