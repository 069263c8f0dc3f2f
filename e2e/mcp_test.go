package e2e

import (
	"path/filepath"
	"testing"

	"sbx/e2e/internal/rig"
)

func TestMCPWithTheOfficialClient(t *testing.T) {
	t.Parallel()
	python := rig.Python(t, "python")
	script, err := filepath.Abs("python/agent.py")
	rig.Must(t, err)
	h := rig.New(t)
	repo := h.Repo("sums", map[string]string{
		"add.sh":  "echo $(($1 - $2))\n",
		"test.sh": "sum=$(sh add.sh 3 2); echo got $sum; [ $sum = 5 ]\n",
	})
	h.Sbx("create", "private")
	h.Sbx("snapshot", "private", "private")
	h.Sbx("create", "looser", "--label", "sbx.mcp=default", "--label", "sbx.mcp.policy=other")

	agent := h.Tool(python, script, h.Program, "mcp", "--repo", repo, "--allow", "allowed.test", "--max-workspaces", "6")
	rig.Equal(t, "the agent", h.Output(agent), "done")
	rig.Equal(t, "states", h.States(), "again=running looser=running private=running try-2=running work=running")
	rig.Equal(t, "the push rule", h.Info("work").Push, "none")
}
