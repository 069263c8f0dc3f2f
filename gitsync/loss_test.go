package gitsync

import (
	"strings"
	"testing"
)

func TestPullKeepsWhatItReplaces(t *testing.T) {
	t.Parallel()
	host := fixture(t) + "/app"
	for _, branch := range []string{"fix", "fix/a", "fix"} {
		dir := checkOut(t, host, "").dir
		sh(t, dir, `git commit -q --allow-empty -m "$1 in $PWD"; git switch -qc "$1"; git commit -q --allow-empty -m more`, branch)
		_, err := exchangeWith(t, host, dir).Pull(t.Context())
		check(t, err)
	}
	expect(t, host, "git log --all --format=%s | grep -c -e ^fix -e ^more; git for-each-ref refs/sbx/kept/w | wc -l", "6\n4")
}

func TestWorkInALaterSubmodule(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	dir := checkOut(t, root+"/app", "").dir
	sh(t, dir, `git submodule -q add "$1" lib; git -C lib submodule -q add "$1" inner; git -C lib/inner switch -qc deep
		git -C lib/inner commit -q --allow-empty -m work`, root+"/team/app.git")
	if got := unsaved(t, Repo{Dir: dir}); !strings.Contains(got, "unpushed commits on deep (1)") {
		t.Errorf("got %q", got)
	}
}

func TestAutostashesCount(t *testing.T) {
	t.Parallel()
	dir := checkOut(t, fixture(t)+"/app", "").dir
	sh(t, dir, "git worktree add -q --detach .git/linked")
	for _, at := range []string{dir, dir + "/.git/linked"} {
		for _, verb := range []string{"rebase --merge", "rebase --apply", "merge"} {
			sh(t, at, `git switch -q --detach origin/feat/x; echo work >empty; ! git $1 --autostash 'origin/a#1'`, verb)
			if got := unsaved(t, Repo{Dir: dir}); !strings.Contains(got, "1 stash") {
				t.Errorf("%s in %s: got %q", verb, at, got)
			}
			sh(t, at, "git $1 --abort; git checkout -q empty", strings.Fields(verb)[0])
		}
	}
}

func TestKeyCoversTags(t *testing.T) {
	t.Parallel()
	app := fixture(t) + "/app"
	before := checkOut(t, app, "").Key()
	sh(t, app, "git tag -d light")
	if checkOut(t, app, "").Key() == before {
		t.Error("a deleted tag leaves the key as it was")
	}
}
