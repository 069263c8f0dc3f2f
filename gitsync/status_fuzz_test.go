package gitsync

import (
	"context"
	"io"
	"testing"
)

// FuzzStatus has a guest's git print the same for every command, and checks that what is kept of it is bounded.
func FuzzStatus(f *testing.F) {
	f.Add("# branch.oid abc\x00# branch.head main\x00# branch.ab +1 -2\x001 .M N... 100644 100644 100644 a b a file\x00? new\x00u\x00")
	f.Add("worktree /a\nHEAD abc\n\nworktree /b\nprunable\n\nworktree /c\n")
	f.Add("")
	f.Fuzz(func(t *testing.T, out string) {
		guest := Guest(func(_ context.Context, _ []string, _ io.Reader, stdout, _ io.Writer) (int, error) {
			_, err := io.WriteString(stdout, out)
			return 0, err
		})
		states, _ := guest.Status(t.Context(), Repo{Dir: "/a", Submodules: []string{"/a/sub"}})
		for _, s := range states {
			if len(states) > maxWorktrees+maxSubmodules+1 || len(s.DirtyFiles) > maxNamed || len(s.Unpushed) > maxNamed || len(s.Branch+s.Commit+s.Upstream) > 3*maxText {
				t.Errorf("it keeps %+v", s)
			}
			if s.Dirty > 0 && Unsaved(s) == "" {
				t.Errorf("%+v passes for saved", s)
			}
		}
	})
}
