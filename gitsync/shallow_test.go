package gitsync

import (
	"fmt"
	"strings"
	"testing"

	"sbx/internal/base/problem"
)

// sixDays gives a directory with the repository "up", whose commits c1 to c6 are each a day apart, and whose
// branch "old" leaves c1. Its branches at2, at3 and so on let a clone be made as it would have been at the time.
func sixDays(t *testing.T) string {
	root := t.TempDir()
	sh(t, root, `git init -q -b main up; cd up
		for n in 1 2 3 4 5 6; do echo $n >file; echo $n >c$n; git add .; GIT_COMMITTER_DATE="2020-01-0$n 12:00" git commit -qm c$n; git branch at$n; done
		git switch -qc old at1; git commit -q --allow-empty -m old; git switch -q main`)
	return root
}

// cloneAt is a clone that has main at a commit. Depth 0 is the whole history.
func cloneAt(t *testing.T, root string, commit, depth int) string {
	dir, option := t.TempDir(), "--single-branch"
	if depth > 0 {
		option = fmt.Sprint("--depth=", depth)
	}
	sh(t, dir, `git init -q -b main; git remote add origin "file://$1/up"; git fetch -q ${3#--single-branch} origin at$2:refs/remotes/origin/main --refmap=
		git reset -q --hard origin/main`, root, fmt.Sprint(commit), option)
	return dir
}

func TestExchangesBetweenShallowClones(t *testing.T) {
	t.Parallel()
	root := sixDays(t)
	for _, c := range []struct {
		guestDepth, hostAt, hostDepth int
		// log is the guest's main after a push. It starts at c3.
		log string
	}{
		{1, 4, 1, "c4 c3"}, {1, 6, 1, "c6"}, {1, 6, 3, "c6 c5 c4 c3"}, {1, 4, 3, "c4 c3"}, {1, 3, 1, "c3"}, {1, 6, 0, "c6 c5 c4 c3"},
		{0, 4, 1, "c4 c3 c2 c1"}, {0, 6, 2, "c6 c5"}, {0, 2, 1, "c3 c2 c1"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			host, dir := cloneAt(t, root, c.hostAt, c.hostDepth), checkOut(t, cloneAt(t, root, 3, c.guestDepth), "").dir
			e := exchangeWith(t, host, dir)
			sh(t, dir, "git switch -qc side; git commit -q --allow-empty -m side; git switch -q main; echo mine >c1")
			_, err := e.Push(t.Context(), "")
			check(t, err)
			expect(t, dir, "git fsck --no-dangling; git log --format=%s main | xargs; git status --porcelain; git checkout -q c1", c.log+"\n M c1")

			sh(t, dir, "git commit -q --allow-empty -m work")
			_, err = e.Pull(t.Context())
			check(t, err)
			expect(t, host, "git fsck --no-dangling; git show -s --format=%s sbx/w/main sbx/w/side; git rev-parse --is-shallow-repository", fmt.Sprint("work\nside\n", c.hostDepth > 0))
			if left := unsaved(t, Repo{Dir: dir}); left != "" {
				t.Errorf("%q is left", left)
			}
		})
	}
}

func TestPushOfABranchOlderThanTheGuestsHistory(t *testing.T) {
	t.Parallel()
	root := sixDays(t)
	dir := checkOut(t, cloneAt(t, root, 3, 1), "").dir
	_, err := exchangeWith(t, root+"/up", dir).Push(t.Context(), "old")
	check(t, err)
	expect(t, dir, "git fsck; git log --format=%s old | xargs", "old c1")
}

func expectProblem(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(problem.From(err).Message+problem.From(err).Hint, phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}
}

func TestPushOverAGapLosesNothing(t *testing.T) {
	t.Parallel()
	root := sixDays(t)
	dir := checkOut(t, cloneAt(t, root, 3, 1), "").dir
	push := func(commit int) error {
		_, err := exchangeWith(t, cloneAt(t, root, commit, 1), dir).Push(t.Context(), "")
		return err
	}
	expectProblem(t, push(1), "shallow", "newer")
	sh(t, dir, "echo mine >file")
	expectProblem(t, push(6), "file")
	sh(t, dir, "git commit -qam mine")
	expectProblem(t, push(6), "shallow", "commits of its own", "--unshallow")
	expect(t, dir, "cat file; git show -s --format=%s main host/main", "mine\nmine\nc6")
}

func TestARefusedPushSaysWhy(t *testing.T) {
	t.Parallel()
	host := fixture(t) + "/app"
	dir := checkOut(t, host, "").dir
	sh(t, dir, `printf '#!/bin/sh\necho not on Fridays; exit 1' >.git/hooks/pre-receive; chmod +x .git/hooks/pre-receive`)
	_, err := exchangeWith(t, host, dir).Push(t.Context(), "")
	expectProblem(t, err, "not on Fridays", "hook declined")
}

func TestPullDoesNotMakeAWholeCloneShallow(t *testing.T) {
	t.Parallel()
	root := sixDays(t)
	host := cloneAt(t, root, 2, 0)
	// The first leaves a ref that the second must not take for its own.
	_, err := exchangeWith(t, host, checkOut(t, host, "").dir).Pull(t.Context())
	check(t, err)
	dir := checkOut(t, cloneAt(t, root, 5, 1), "").dir
	sh(t, dir, "git commit -q --allow-empty -m work")
	_, err = exchangeWith(t, host, dir).Pull(t.Context())
	expectProblem(t, err, "sbx/w/main", "shallow", "git fetch")
	if unsaved(t, Repo{Dir: dir}) == "" {
		t.Error("the work counts as saved")
	}
	expect(t, host, "git rev-parse --is-shallow-repository; git fetch -q", "false")
	_, err = exchangeWith(t, host, dir).Pull(t.Context())
	check(t, err)
	expect(t, host, "git log --format=%s sbx/w/main | xargs", "work c5 c4 c3 c2 c1")
}
