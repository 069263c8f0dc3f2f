package e2e

import (
	"fmt"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

// BenchmarkCapturedSetup times the second create of a commit, until its first command has finished.
func BenchmarkCapturedSetup(b *testing.B) {
	for _, driver := range rig.Drivers(b) {
		b.Run(driver, func(b *testing.B) {
			h := rig.New(b, "SBX_DRIVER="+driver)
			files := map[string]string{".devcontainer/hooks.json": `{"postCreateCommand": "cp -r d0 ~/built"}`}
			for i := range 20_000 {
				files[fmt.Sprintf("d%d/e%d/f%d.txt", i%20, i%400, i)] = strings.Repeat(fmt.Sprintln("a line of file", i), 50)
			}
			repo := h.Repo("large", files)
			h.Git(repo, "gc", "-q")
			url := "file://" + repo + ".git"
			h.Git(h.Dir, "clone", "-q", "--bare", repo, repo+".git")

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
			fmt.Printf("\n%s\n", driver)
			rig.Report(cases[0].what, cases[0].samples, nil)
			for _, c := range cases[1:] {
				rig.Report(c.what, c.samples, cases[0].samples)
			}
		})
	}
}
