package gitsync

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"sbx/internal/base/problem"
)

// commitAsIs makes a repository whose blobs are these bytes, whatever their attributes would make of them.
func commitAsIs(t *testing.T, files map[string]string) string {
	repo := t.TempDir()
	var stream bytes.Buffer
	stream.WriteString("commit refs/heads/main\ncommitter Test <test@example.com> 0 +0000\ndata 0\n")
	for name, content := range files {
		fmt.Fprintf(&stream, "M 100644 inline %s\ndata %d\n%s\n", strconv.Quote(name), len(content), content)
	}
	cmd := exec.Command("sh", "-ec", "git init -q --bare -b main; git fast-import --quiet")
	cmd.Dir, cmd.Stdin = repo, &stream
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return repo
}

// compareWithClone gives the number of files that git did not write as they are stored.
func compareWithClone(t *testing.T, files map[string]string) (changed int) {
	t.Helper()
	repo, clone := commitAsIs(t, files), t.TempDir()
	sh(t, repo, `git -c core.attributesFile=/dev/null clone -q . "$1"`, clone)
	dir := unpack(t, request(t, repo, "")).dir
	for name, stored := range files {
		want, err := os.ReadFile(filepath.Join(clone, name))
		check(t, err)
		got, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		if !bytes.Equal(got, want) {
			t.Errorf("%q, stored as %.80q\n got: %.80q\nwant: %.80q", name, stored, got, want)
		}
		if string(want) != stored {
			changed++
		}
	}
	// With new times, git reads every file. It then also finds what was committed against the rules, as it does in a clone.
	const status = "git ls-files -z | xargs -0 touch -d 2001-01-01 --; git status --porcelain 2>&1 || :"
	expect(t, dir, status, sh(t, clone, status))
	return changed
}

func TestAttributesGiveTheBytesOfAClone(t *testing.T) {
	t.Parallel()
	var (
		dirs     = []string{"", "sub/", "sub/deep/", "a b/"}
		names    = []string{"a.c", "b.bat", "A.BAT", "x y.rc", `q"t`, "é.txt", "#h", "!n", "[z]", "-d", "tab\there", "line\nend", "deep.c"}
		contents = []string{
			"", "one\ntwo\n", "one\r\ntwo\r\n", "mixed\r\nends\n", "lone\rreturn\n", "no end", "nul\x00\n", "\x01\x02\n", "dos\n\x1a",
			"$Id$\n", "a $Id: old $ b $Id$\n", "$Id: foreign id $\n", "$Id\n$ $$Id$", "\ufeffmarked\n", "é ü\n", "日本語 $Id$\n", "\xff\xfeh\x00\n\x00",
			"version https://git-lfs.github.com/spec/v1\nnot a pointer\n",
		}
		patterns = []string{
			"*", "*", "*.c", "*.bat", "*.[bB][aA][tT]", "?.*", "[!a]*", "[[:upper:]]*", "/a.c", "sub/*", "sub/**", "**/deep/*", "**/*.rc", "sub/", "deep", "/*/*.c",
			`"x y.rc"`, `"a b/*"`, `"q\"t"`, `"\303\251.txt"`, `"tab\there"`, `"line\nend"`, `x[[:space:]]y.rc`, `\#h`, `\!n`, `\[z]`, "!a.c", "#*", "a//c", `"open`,
			"[attr]windows", "[attr]stamped", "[attr]binary",
		}
		settings = []string{
			"text", "-text", "!text", "text=auto", "text=unset", "eol=crlf", "eol=crlf", "eol=lf", "-eol", "!eol", "eol=CRLF", "crlf", "-crlf", "crlf=input", "binary", "-binary",
			"ident", "ident", "-ident", "!ident", "ident=set", "filter=lfs", "filter=unknown", "-filter", "windows", "-windows", "stamped", "export-subst", "bad@name",
			"working-tree-encoding=UTF-16LE-BOM", "working-tree-encoding=UTF-16", "working-tree-encoding=UTF-32BE", "working-tree-encoding=ISO-8859-1",
			"working-tree-encoding=SHIFT-JIS", "working-tree-encoding=utf8", "working-tree-encoding=nonsense", "working-tree-encoding=", "!working-tree-encoding",
		}
	)
	rounds := 12
	if os.Getenv("SBX_TEST_LONG") != "" {
		rounds = 500
	}
	first, _ := strconv.Atoi(os.Getenv("SBX_TEST_SEED"))
	changed := 0
	for seed := first; seed < first+rounds; seed++ {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		files := map[string]string{}
		for _, dir := range dirs {
			for _, name := range names {
				files[dir+name] = pick(contents...)
			}
			rules, end := pick("", "", "\ufeff"), pick("\n", "\r\n")
			if dir == "" {
				rules += pick("", "[attr]windows text eol=crlf"+end+"[attr]stamped windows ident"+end)
			}
			for range random.IntN(12) {
				rules += pick("", "", " \t") + pick(patterns...)
				for range 1 + random.IntN(3) {
					rules += pick(" ", "\t") + pick(settings...)
				}
				rules += pick(end, end, end+end, end+"# * ident"+end)
			}
			files[dir+".gitattributes"] = strings.TrimSuffix(rules, pick("", end))
		}
		t.Run(strconv.Itoa(seed), func(t *testing.T) { changed += compareWithClone(t, files) })
	}
	if t.Logf("git converted %d files", changed); changed == 0 {
		t.Error("git converted no file, so nothing was compared")
	}
}

// Each attribute is by itself, so that no other makes sbx ask git.
func TestEachAttributeAlone(t *testing.T) {
	t.Parallel()
	for _, rules := range []string{"f eol=crlf", "f ident", "f working-tree-encoding=UTF-16LE-BOM", strings.Repeat("#\n", maxSkimmed) + "f ident"} {
		if compareWithClone(t, map[string]string{".gitattributes": rules, "f": "$Id$\n"}) != 1 {
			t.Errorf("git did not apply %.40q", rules)
		}
	}
}

func TestMoreConvertedFilesThanABatch(t *testing.T) {
	t.Parallel()
	files := map[string]string{".gitattributes": "*.bat eol=crlf", "5.txt": "kept\n"}
	for i := range batchFiles + 1 {
		files[fmt.Sprint(i, ".bat")] = fmt.Sprintln(i)
	}
	req := request(t, commitAsIs(t, files), "")
	expect(t, unpack(t, req).dir, `grep -r --include='*.bat' . | grep -c '^\([0-9]*\).bat:\1.$'; cat 5.txt`, fmt.Sprint(batchFiles+1, "\nkept"))
	expect(t, req.Scratch, "find . -name 'convert-*'", "")
}

// The guest's git has none of them, and would take what they changed for edits.
func TestTheUsersSettingsConvertNothing(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	sh(t, home, "mkdir git; echo '* ident' >git/attributes")
	req := request(t, commitAsIs(t, map[string]string{".gitattributes": "a eol=crlf filter=mine\nb text ident", "a": "$Id$\n", "b": "b\n"}), "")
	req.Env = append(withConfig(t, "[core]\nautocrlf = true\n[filter \"mine\"]\nsmudge = echo smudged\n"), "XDG_CONFIG_HOME="+home)
	expect(t, unpack(t, req).dir, "cat a b", "$Id$\r\nb")
}

func TestAttributesThatGitRefuses(t *testing.T) {
	t.Parallel()
	refuse(t, commitAsIs(t, map[string]string{".gitattributes": "f working-tree-encoding", "f": "x"}), "", problem.Invalid, ".gitattributes", "working-tree-encoding")
}

func TestCarriedChangesKeepTheirBytes(t *testing.T) {
	t.Parallel()
	app := t.TempDir()
	sh(t, app, `git init -q; git commit -q --allow-empty -m first
		echo '*.rc working-tree-encoding=UTF-16LE-BOM eol=crlf' >.gitattributes; printf '\377\376h\0\r\0\n\0' >app.rc`)
	req := request(t, app, "")
	req.Dirty = true
	expect(t, unpack(t, req).dir, "od -c app.rc", sh(t, app, "od -c app.rc"))
}
