package gitsync

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/base/problem"
)

func TestLocalPaths(t *testing.T) {
	root := fixture(t)
	sh(t, root, `
		git -C app worktree add -q '../linked tree' feat/x
		git -C app worktree add -q --detach ../detached; git -C detached commit -q --allow-empty -m loose
		git clone -q --depth 1 "file://$PWD/app" shallow
		git clone -q --shared app borrowed
		git -C borrowed config extensions.worktreeConfig true`)
	for _, c := range []struct{ source, name, origin, at string }{
		{root + "/app/", "app", root + "/app", "app"},
		{root + "/app/dir/deep", "app", root + "/app", "app"},
		{root + "/app/.git", "app", root + "/app", "app"},
		{"file://" + root + "/linked%20tree", "linked-tree", root + "/linked tree", "linked tree"},
		{root + "/detached", "detached", root + "/detached", "detached"},
		{root + "/team/app.git", "app", root + "/team/app.git", "team/app.git"},
		{root + "/shallow", "shallow", "file://" + root + "/app", "shallow"},
		{root + "/borrowed", "borrowed", root + "/app", "borrowed"},
	} {
		r := checkOut(t, c.source, "")
		if r.Name != c.name || r.Origin != c.origin || (r.notices != "") != (c.at == "shallow" || c.at == "borrowed") {
			t.Errorf("%s: got %s from %s, with %q", c.source, r.Name, r.Origin, r.notices)
		}
		const state = "git log --oneline; git rev-parse --is-shallow-repository --abbrev-ref HEAD"
		expect(t, r.dir, state, sh(t, filepath.Join(root, c.at), state))
	}

	refuse(t, root+"/missing", "", problem.NotFound, "does not exist")
	refuse(t, root+"/team", "", problem.NotFound, "not in a git repository")
	refuse(t, root+"/app/README", "", problem.Invalid, "not a directory")
	refuse(t, "app", "", problem.Invalid, "absolute")

	sh(t, root, `
		git -C team/app.git config uploadpack.allowFilter true
		git clone -q --filter=blob:none "file://$PWD/team/app.git" partial
		git init -q --object-format=sha256 modern; git -C modern commit -q --allow-empty -m first`)
	refuse(t, root+"/partial", "", problem.Invalid, "partial clone")
	refuse(t, root+"/modern", "", problem.Invalid, "SHA-256")
	t.Setenv("PATH", t.TempDir())
	if _, err := Clone(t.Context(), request(t, root+"/app", "")); err == nil || !strings.Contains(err.Error(), "needs git") {
		t.Errorf("without git: got %v", err)
	}
}

func TestLocalCloneKeepsItsOriginAndNothingElse(t *testing.T) {
	root := fixture(t)
	sh(t, root, `
		git clone -q team/app.git mine; cd mine
		git remote set-url origin https://me:s3cr3t@example.com/team/app.git
		git config http.extraHeader 'Authorization: s3cr3t'
		echo '# s3cr3t' >.git/hooks/post-checkout
		echo '* filter=spy' >.gitattributes; git add .; git commit -qm unpushed; git branch idea
		echo stashed >README; git stash -q
		echo ONE >README; echo TWO >>README
		git config filter.spy.clean 'touch ../ran; cat'; git config filter.spy.required true
		git config core.fsmonitor 'touch ../ran; false'`)
	t.Setenv("GIT_DIR", root+"/app/.git")
	c, err := Clone(t.Context(), request(t, root+"/mine", ""))
	check(t, err)
	if c.Name != "mine" {
		t.Errorf("GIT_DIR led to %s", c.Name)
	}
	unsetenv(t, "GIT_DIR")

	r := checkOut(t, root+"/mine", "")
	if r.Origin != "https://example.com/team/app.git" || bytes.Contains(r.tar, []byte("s3cr3t")) {
		t.Errorf("a secret is in the checkout of %s", r.Origin)
	}
	if !strings.Contains(r.notices, "left behind") {
		t.Errorf("notices: %q", r.notices)
	}
	expect(t, root, "ls", "app\nmine\nteam")
	expect(t, r.dir, "git status --branch --porcelain; cat README", "## trunk...origin/trunk [ahead 1]\none\ntwo")
	expect(t, r.dir, "git branch --all --format='%(refname:lstrip=2)' | xargs", "idea trunk origin/HEAD origin/a#1 origin/feat/x origin/trunk")
	expect(t, checkOut(t, root+"/mine", "feat/x").dir, "git status --branch --porcelain", "## feat/x...origin/feat/x")
}

func TestAnOriginOnTheHostNeedsTrust(t *testing.T) {
	t.Parallel()
	root := fixture(t)
	sh(t, root, `git clone -q team/app.git path; git clone -q "file://$PWD/team/app.git" url`)
	for _, source := range []string{root + "/path", root + "/url"} {
		for trust, want := range map[bool]string{false: source, true: root + "/team/app.git"} {
			req := request(t, source, "")
			req.Trust = trust
			r := unpack(t, req)
			var access Access
			r.Grant(&access, &Login{})
			if len(access.Sources) != 1 || access.Sources[0].Address != want || !strings.Contains(r.notices, want) {
				t.Errorf("%s with trust %t grants %+v, and says %q", source, trust, access.Sources, r.notices)
			}
		}
	}
}
