package gitsync

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/testkit/testforge"
)

func TestCheckoutMatchesGitClone(t *testing.T) {
	root := fixture(t)
	source := testforge.Serve(t, testforge.Backend(t, root)) + "/team/app.git"
	r := checkOut(t, source, "")
	if r.Name != "app" || r.Ref != "trunk" || r.Origin != source {
		t.Errorf("got %s at %s from %s", r.Name, r.Ref, r.Origin)
	}
	sh(t, root, `umask 022; git clone -q --template= team/app.git real`)
	for _, script := range []string{
		"git for-each-ref --format='%(refname) %(objectname) %(symref) %(upstream)' refs/heads refs/tags refs/remotes",
		"git status --branch --porcelain; git ls-files --stage; git describe; git config --get-regexp '^(core|branch)'",
		"find . -name .git -prune -o ! -name . -printf '%p %y %m %l\n' | sort",
	} {
		expect(t, r.dir, script, sh(t, filepath.Join(root, "real"), script))
	}
	expect(t, r.dir, "git gc -q; git switch -q feat/x; cat README", "feat/x")
}

func TestRefs(t *testing.T) {
	root := fixture(t)
	bare := filepath.Join(root, "team/app.git")
	source := testforge.Serve(t, testforge.Backend(t, root)) + "/team/app"
	hash := func(rev string) string { return sh(t, bare, `git rev-parse "$1^{commit}"`, rev) }
	first, pull := hash("light"), hash("refs/pull/7/head")
	for _, c := range []struct {
		suffix, ref, rev, name string
		branch                 bool
	}{
		{"/", "feat/x", "feat/x", "feat/x", true},
		{"", "a#1", "a#1", "a#1", true},
		{"", "refs/heads/feat/x", "feat/x", "feat/x", true},
		{"", "origin/feat/x", "feat/x", "feat/x", true},
		{"", "v1", "v1", "v1", false},
		{"", "light", "light", "light", false},
		{"", first, first, first, false},
		{"", strings.ToUpper(first[:7]), first, first, false},
		{"", pull, pull, pull, false},
		{"/tree/feat/x", "", "feat/x", "feat/x", true},
		{"/-/tree/feat/x/dir/deep?ref_type=heads", "", "feat/x", "feat/x", true},
		{"/blob/a%231/README#L1", "", "a#1", "a#1", true},
		{"/tree/feat/x", "v1", "v1", "v1", false},
		{"/commit/" + first, "", first, first, false},
		{"/pull/7/files", "", pull, "refs/pull/7/head", false},
	} {
		r := checkOut(t, source+c.suffix, c.ref)
		if r.Commit != hash(c.rev) || r.Ref != c.name || r.Origin != source || r.Name != "app" {
			t.Errorf("%+v: got %s, %s at %s from %s", c, r.Name, r.Ref, r.Commit, r.Origin)
		}
		want := "## HEAD (no branch)"
		if c.branch {
			want = "## " + c.name + "...origin/" + c.name
		}
		expect(t, r.dir, "git status --branch --porcelain", want)
	}

	for _, ref := range []string{"nope", "abcdef1", strings.Repeat("ab", 20), "--upload-pack=x", hash("trunk") + "^{tree}"} {
		refuse(t, source, ref, problem.NotFound, ref, "trunk, a#1, feat/x", "v1")
		refuse(t, bare, ref, problem.NotFound, ref, "trunk")
	}
	refuse(t, source+"/tree/nope/dir", "", problem.NotFound, "nope", "trunk")
	sh(t, bare, "git tag blob trunk:README")
	refuse(t, source, "blob", problem.Invalid, "not a commit")
}

func TestCredentialsStayOnTheHost(t *testing.T) {
	public := testforge.Serve(t, testforge.Backend(t, fixture(t))) + "/private/team/app.git"
	with := func(credentials string) string { return strings.Replace(public, "://", "://"+credentials+"@", 1) }
	for _, password := range []string{token, "s3cr3t%2Ft0k%23n"} {
		r := checkOut(t, with("me:"+password), "")
		if r.Origin != public || bytes.Contains(r.tar, []byte("s3cr3t")) {
			t.Errorf("the token is in the checkout of %s", r.Origin)
		}
	}
	refuse(t, with("me:s3cr3t-expired"), "", problem.Invalid, "credentials")
	refuse(t, with("s3cr3t"), "", problem.Invalid, "credentials")
	refuse(t, with("me:"+token), "nope", problem.NotFound, "nope")
	refuse(t, public, "", problem.NotFound, "private")
}

func TestEmptyRepository(t *testing.T) {
	root := t.TempDir()
	sh(t, root, "git init -q --bare -b main new.git")
	for _, source := range []string{testforge.Serve(t, testforge.Backend(t, root)) + "/new", filepath.Join(root, "new.git")} {
		r := checkOut(t, source, "")
		if r.Commit != "" || r.Ref != "main" || !strings.Contains(r.notices, "empty") {
			t.Errorf("got %q at %q, with %q", r.Ref, r.Commit, r.notices)
		}
		expect(t, r.dir, "git commit -q --allow-empty -m first; git fsck; git config branch.main.remote", "origin")
		refuse(t, source, "dev", problem.NotFound, "empty")
	}
}

func TestHeadThatNamesNoBranch(t *testing.T) {
	bare := filepath.Join(fixture(t), "team/app.git")
	sh(t, bare, "git branch main v1; git symbolic-ref HEAD refs/heads/master")
	if r := checkOut(t, bare, ""); r.Ref != "main" || !strings.Contains(r.notices, "no default branch") {
		t.Errorf("got %q, with %q", r.Ref, r.notices)
	}
}
