package e2e

import (
	"path/filepath"
	"testing"

	"sbx/e2e/internal/rig"
)

// BenchmarkCapturedSetup times the second create of a commit, until its first command has finished.
func BenchmarkCapturedSetup(b *testing.B) {
	for _, driver := range rig.Drivers(b) {
		b.Run(driver, func(b *testing.B) {
			h := rig.New(b, "SBX_DRIVER="+driver)
			bare, repo := filepath.Join(h.Dir, "large.git"), filepath.Join(h.Dir, "large")
			largeRepository(h, bare)
			h.Git(h.Dir, "clone", "-q", bare, repo)
			h.WriteFiles(repo, map[string]string{".devcontainer/hooks.json": `{"postCreateCommand": "cp -r src/0 ~/built"}`})
			h.Git(repo, "add", ".devcontainer")
			h.Git(repo, "commit", "-qm", "Add hooks")
			h.Git(repo, "push", "-q")
			url := "file://" + bare

			cases := []struct {
				what    string
				flags   []string
				samples rig.Samples
			}{
				{what: "bare create (baseline)"},
				{what: "second create, 20,000 files, from a URL", flags: []string{"--repo", url}},
				{what: "the same with a devcontainer.json", flags: []string{"--repo", url, "--devcontainer", ".devcontainer/hooks.json"}},
				{what: "the same from a local checkout", flags: []string{"--repo", repo}},
			}
			for round := range 1 + rig.Rounds(15) {
				for i := range cases {
					c := &cases[i]
					c.samples.Time(func() {
						h.Sbx(append([]string{"create", "w"}, c.flags...)...)
						h.Sbx("exec", "w", "--", "true")
					})
					h.Sbx("rm", "--force", "w")
					if round == 0 {
						c.samples = nil
					}
				}
			}
			h.Report(cases[0].what, cases[0].samples, nil)
			for _, c := range cases[1:] {
				h.Report(c.what, c.samples, cases[0].samples)
			}
		})
	}
}
