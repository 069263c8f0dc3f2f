package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// TestTheDocsExamples runs each page's blocks marked sh, in order, in a repository. Those marked shell need a terminal,
// another machine or a long build, and cmd/sbx/docs_linux_test.go only parses them.
func TestTheDocsExamples(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../docs/*/*.md")
	rig.Must(t, err)
	for _, page := range pages {
		var script string
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(readText(t, page), -1) {
			script += block[1]
		}
		if script == "" {
			if name := filepath.Base(page); name == "first-ten-minutes.md" || name == "forks.md" {
				t.Errorf("%s has no example to run", page)
			}
			continue
		}
		t.Run(filepath.Base(page), func(t *testing.T) {
			h := rig.NewAt(t, filepath.Join(shortDir(t), "state"), "PATH="+filepath.Dir(rig.Binary())+":"+os.Getenv("PATH"))
			h.WriteFiles(h.Dir, map[string]string{
				"examples":        "set -euxo pipefail\n" + script,
				"user/.gitconfig": "[user]\nname = Reader\nemail = reader@example.com\n",
			})
			cmd := h.Tool("bash", filepath.Join(h.Dir, "examples"))
			cmd.Dir = h.Repo("app", map[string]string{"test.sh": "echo passed >report.txt\n", "setup.sh": "echo ready\n", ".gitignore": "*.txt\n*.sbx\nreports\n"})
			h.Output(cmd)
		})
	}
	if len(pages) == 0 {
		t.Error("the manual was not found")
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
