package gitsync

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// here stands in for a guest with a directory of the test's, so that its repository can be made hostile.
func here(ctx context.Context, argv []string, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	go func() {
		defer in.Close()
		if stdin != nil {
			_, _ = io.Copy(in, stdin)
		}
	}()
	if exit, ok := errors.AsType[*exec.ExitError](cmd.Run()); ok {
		return exit.ExitCode(), nil
	}
	return 0, nil
}

func unsaved(t *testing.T, r Repo) (all string) {
	t.Helper()
	states, err := Guest(here).Status(t.Context(), r)
	check(t, err)
	for _, s := range states {
		all += Unsaved(s)
	}
	return all
}

func TestUnsavedWork(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	sh(t, root, "git clone -q team/app.git mine; git -C mine commit -q --allow-empty -m 'only on the host'")
	dir := checkOut(t, root+"/mine", "").dir
	for _, c := range []struct{ do, want, undo string }{
		{"echo '*.o' >.git/info/exclude; touch a.o", "", ":"},
		{"echo x >>README; touch 'new file'", "uncommitted changes to README, new file", "git stash -qu"},
		{":", "1 stash", "git stash drop -q"},
		{"git switch -qc side; git commit -q --allow-empty -m x; git switch -q trunk", "unpushed commits on side (1)", "git branch -qD side"},
		{"git switch -q --detach; git commit -q --allow-empty -m x", "unpushed commits on HEAD (1)", "git switch -q trunk 2>&1"},
		{"git worktree add -q --detach .git/linked; touch .git/linked/x", "uncommitted changes to x", "git -C .git/linked add x"},
		{"git -C .git/linked commit -qm x", "unpushed commits on worktrees/linked/HEAD (1)", "rm -r .git/linked; git worktree prune"},
	} {
		sh(t, dir, c.do)
		if got := unsaved(t, Repo{Dir: dir}); strings.Replace(got, "worktrees/linked/", "", 1) != strings.Replace(c.want, "worktrees/linked/", "", 1) {
			t.Errorf("after %s: got %q, want %q", c.do, got, c.want)
		}
		sh(t, dir, c.undo)
	}
	if states, _ := Guest(here).Status(t.Context(), Repo{Dir: dir}); states[0].Summary() != "trunk +1" {
		t.Errorf("got %+v", states)
	}
	sh(t, dir, "git init -q .git/sub; git -C .git/sub commit -q --allow-empty -m x")
	if got := unsaved(t, Repo{Dir: dir, Submodules: []string{dir + "/gone", dir + "/.git/sub"}}); !strings.Contains(got, "unpushed") {
		t.Errorf("a submodule's commit gives %q", got)
	}
}

func TestStatusIsBounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entry := rapid.StringMatching(`(\?|1|u|#|# branch\.(ab|head|oid))( [-+a1]{0,9}){0,11}`).Draw(t, "entry")
		var s api.GitState
		parseStatus(strings.Repeat(strings.ReplaceAll(entry, "1a", strings.Repeat("a", 9*maxText))+"\x00", 2*maxNamed), &s)
		if len(s.DirtyFiles) > maxNamed || len(s.Branch+s.Commit+Unsaved(s)) > 8*maxText {
			t.Errorf("got %+v", s)
		}
	})
}

func exchangeWith(t *testing.T, host, dir string) *Exchange {
	e, err := NewExchange(t.Context(), host, api.Workspace{Name: "w", Git: []api.GitState{{Dir: dir, Origin: host}}}, "", here)
	check(t, err)
	return e
}

func TestPull(t *testing.T) {
	t.Parallel()
	host := fixture(t) + "/app"
	dir := checkOut(t, host, "").dir
	e := exchangeWith(t, host, dir)
	sh(t, host, "echo mine >README")
	sh(t, dir, "git commit -q --allow-empty -m work; git tag -f v1 >/dev/null; git tag extra; git branch -- a/b; git switch -q --detach; git commit -q --allow-empty -m loose")
	const others = "git for-each-ref | grep -v refs/remotes/sbx/w/; git status --porcelain"
	before := sh(t, host, others)
	moves, err := e.Pull(t.Context())
	check(t, err)
	expect(t, host, others, before)
	expect(t, host, "git show -s --format=%s sbx/w/a/b sbx/w/HEAD", "work\nloose")
	if left := unsaved(t, Repo{Dir: dir}); len(moves) != 3 || left != "" {
		t.Errorf("got %v, and %q is left", moves, left)
	}

	sh(t, dir, `git branch hostile "$(git commit-tree -m x "$(printf '040000 tree %s\t.git\n' "$(git rev-parse HEAD:dir)" | git mktree)")"`)
	if _, err := e.Pull(t.Context()); err == nil || !strings.Contains(err.Error(), ".git") {
		t.Errorf("a tree with .git gives %v", err)
	}
	expect(t, host, "git fsck --no-dangling; git for-each-ref refs/remotes/sbx/w/hostile", "")
}

func TestPushOverwritesNothing(t *testing.T) {
	t.Parallel()
	host := fixture(t) + "/app"
	dir := checkOut(t, host, "").dir
	e := exchangeWith(t, host, dir)
	sh(t, host, "echo host >README; git commit -qam host")
	sh(t, dir, "echo guest >README; echo kept >empty; git config merge.autoStash true")
	if _, err := e.Push(t.Context(), ""); !problem.Is(err, problem.Conflict) || !strings.Contains(err.Error(), "README") {
		t.Errorf("got %v", err)
	}
	expect(t, dir, "cat README; git log -1 --format=%s host/trunk; git checkout -q README", "guest\nhost")
	for _, branch := range []string{"", "a#1"} {
		_, err := e.Push(t.Context(), branch)
		check(t, err)
	}
	expect(t, dir, "cat README empty; git log -1 --format=%s refs/heads/a#1", "host\nkept\na#1")
	if _, err := e.Push(t.Context(), "nope"); !problem.Is(err, problem.NotFound) {
		t.Errorf("got %v", err)
	}
}

func TestDiff(t *testing.T) {
	t.Parallel()
	host := fixture(t) + "/app"
	a, b := checkOut(t, host, "").dir, checkOut(t, host, "").dir
	sh(t, a, "git rm -q run; git commit -qm drop")
	sh(t, b, "echo three >>README; echo new >new; echo '*.o' >.git/info/exclude; touch a.o")
	d, err := Compare(t.Context(), Side{here, "a", a}, Side{here, "b", b})
	check(t, err)
	defer d.Close()
	var patch strings.Builder
	check(t, d.Write(t.Context(), &patch, false))
	sh(t, a, `printf %s "$1" | git apply; diff -r --no-dereference -x .git -x a.o . "$2"`, patch.String(), b)
	expect(t, b, "git status --porcelain; ls .git | grep index", "M README\n?? new\nindex")
	if len(d.Changes) != 3 || d.Changes[1] != (Change{"added", "new"}) {
		t.Errorf("got %v", d.Changes)
	}
}
