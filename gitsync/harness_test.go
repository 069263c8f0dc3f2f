package gitsync

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/proto/gitindex"
	"sbx/internal/testkit/testforge"
)

const token = testforge.Token

func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": "file",
		"GIT_AUTHOR_NAME": "Test", "GIT_AUTHOR_EMAIL": "test@example.com",
		"GIT_COMMITTER_NAME": "Test", "GIT_COMMITTER_EMAIL": "test@example.com",
	} {
		os.Setenv(name, value)
	}
	m.Run()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sh runs a script, in which the real git does the work, and gives its output.
func sh(t testing.TB, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func expect(t testing.TB, dir, script, want string) {
	t.Helper()
	if got := sh(t, dir, script); got != want {
		t.Errorf("%s\n got: %q\nwant: %q", script, got, want)
	}
}

// fixture gives a directory with the working tree "app" and its bare copy "team/app.git".
func fixture(t testing.TB) string {
	root, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	sh(t, root, `
		git init -q -b trunk app; cd app
		mkdir -p dir/deep dir.d
		echo one >README; echo deep >dir/deep/file; echo x >dir.d/x; : >empty
		echo odd >'a "b" é'; echo raw >"$(printf '%0120d\377' 0)"
		echo true >run; chmod +x run; ln -s dir/deep link; ln -s /nowhere dangling
		git add .; git commit -qm first; git tag light
		echo two >>README; git commit -qam second; git tag -a -m release v1
		for branch in feat/x 'a#1'; do
			git checkout -qb "$branch" v1; echo "$branch" >README; git commit -qam "$branch"
		done
		git checkout -q trunk; git commit -q --allow-empty -m third
		git clone -q --bare . ../team/app.git; git -C ../team/app.git remote remove origin
		git -C ../team/app.git update-ref refs/pull/7/head "$(git -C ../team/app.git commit-tree -m pull -p trunk trunk^{tree})"`)
	return root
}

// A result is a checkout that was unpacked.
type result struct {
	*Checkout
	dir     string
	notices string
	tar     []byte
}

// request has a cache of its own.
func request(t testing.TB, source, ref string) Request {
	return Request{Source: source, Ref: ref, Trust: true, Cache: t.TempDir(), Scratch: t.TempDir()}
}

// checkOut unpacks a clean checkout, and has the real git judge it.
func checkOut(t testing.TB, source, ref string) result {
	t.Helper()
	r := unpack(t, request(t, source, ref))
	if r.Commit != "" {
		// diff-files goes by the index's stat data alone. Without an index, status reads every file.
		expect(t, r.dir, "git diff-files --name-only; export GIT_INDEX_FILE=.git/unstamped; git read-tree HEAD; git status --porcelain; rm $GIT_INDEX_FILE", "")
		expect(t, r.dir, "git status --porcelain; git fsck --strict; git rev-parse HEAD; git config remote.origin.url", r.Commit+"\n"+r.Origin)
	}
	return r
}

// unpack clones, and unpacks with the real tar. The checkout cannot reach its origin unless it is given a broker.
func unpack(t testing.TB, req Request) result {
	t.Helper()
	var r result
	var mu sync.Mutex
	ctx := progress.With(t.Context(), func(e progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		r.notices += e.Notice
		if strings.Contains(e.Step+e.Notice, token) {
			t.Errorf("the token is in %+v", e)
		}
	})
	var err error
	r.Checkout, err = Clone(ctx, req)
	check(t, err)

	var archive bytes.Buffer
	check(t, r.WriteTar(&archive))
	r.dir, r.tar = t.TempDir(), archive.Bytes()
	untar := exec.Command("tar", "-xC", r.dir)
	untar.Stdin = bytes.NewReader(r.tar)
	if out, err := untar.CombinedOutput(); err != nil || len(out) > 0 {
		t.Fatalf("tar: %v\n%s", err, out)
	}
	check(t, gitindex.Restamp(r.dir))
	return r
}

// refuse expects a problem whose message or hint holds each of the phrases.
func refuse(t testing.TB, source, ref string, code problem.Code, phrases ...string) {
	t.Helper()
	refuseRequest(t, request(t, source, ref), code, phrases...)
}

func refuseRequest(t testing.TB, req Request, code problem.Code, phrases ...string) {
	t.Helper()
	c, err := Clone(t.Context(), req)
	if err == nil {
		err = c.WriteTar(io.Discard)
	}
	if err == nil {
		t.Fatalf("%s at %q was cloned", Redact(req.Source), req.Ref)
	}
	p := problem.From(err)
	text := p.Message + "\n" + p.Hint
	if p.Code != code || p.Hint == "" || strings.Contains(text, "s3cr3t") || strings.Contains(p.Message, "\n") {
		t.Errorf("got %s: %s\nwant %s, in one line, with a hint and no secret", p.Code, text, code)
	}
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in: %s", phrase, text)
		}
	}
	expect(t, req.Cache, "find . -name next.git -o -name '.incoming*' -o -name 'tmp_*'", "")
}

func unsetenv(t *testing.T, name string) {
	t.Setenv(name, "") // which restores it afterwards
	check(t, os.Unsetenv(name))
}
