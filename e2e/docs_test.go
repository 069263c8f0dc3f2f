package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// TestTheDocsExamples runs each page's blocks marked sh, in order, in a repository. Those marked shell need another machine or service.
func TestTheDocsExamples(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"guide/ci", "reference/api", "guide/agents", "guide/forks", "guide/volumes"} {
		t.Run(page, func(t *testing.T) {
			blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readText(t, "../docs", page+".md"), -1)
			if len(blocks) == 0 {
				t.Fatal("the page has no example")
			}
			script := "set -euxo pipefail\n"
			for _, block := range blocks {
				script += block[1]
			}
			h := rig.NewAt(t, filepath.Join(shortDir(t), "state"), "PATH="+filepath.Dir(rig.Binary())+":"+os.Getenv("PATH"))
			h.WriteFiles(h.Dir, map[string]string{"examples": script})
			cmd := h.Tool("bash", filepath.Join(h.Dir, "examples"))
			cmd.Dir = h.Repo("app", map[string]string{"test.sh": "echo passed >report.txt\n", "setup.sh": "echo ready\n", ".gitignore": "*.txt\n*.sbx\nreports\n"})
			h.Output(cmd)
		})
	}
}

func TestCompletionOfNames(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "api")
	h.Sbx("snapshot", "api", "ready")
	for typed, want := range map[string]string{
		"pause x ": "api\trunning", "snapshot restore api ": "ready", "create --from r": "ready", "create --template py": "python",
		"template rm br": "browser", "create ": "", "snapshot api ": "", "exec api ": "",
	} {
		offered, _, _ := strings.Cut(h.Sbx(append([]string{"__complete"}, strings.Split(typed, " ")...)...), ":")
		rig.Equal(t, typed, strings.TrimSpace(offered), want)
	}
}
