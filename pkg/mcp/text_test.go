package mcp

import (
	"bytes"
	"flag"
	"image"
	"image/png"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"sbx/internal/proto/filesearch"
)

func TestMain(m *testing.M) {
	// The same cases at every run, unless the command line gives another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestFollowingEachReadGivesTheRestOfTheFile(t *testing.T) {
	line := rapid.Custom(func(t *rapid.T) string {
		size := rapid.SampledFrom([]int{0, 1, 5, maxRead / 7, maxRead - 1, maxRead, maxRead + 1}).Draw(t, "size")
		return strings.Repeat(rapid.SampledFrom([]string{"a", "€"}).Draw(t, "letter"), size) + rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")
	})
	rapid.Check(t, func(t *rapid.T) {
		lines := append(rapid.SliceOfN(line, 0, 6).Draw(t, "lines"), rapid.SampledFrom([]string{"last", "last\n"}).Draw(t, "last"))
		file := strings.Join(lines, "")
		in := reading{Line: rapid.IntRange(1, len(lines)).Draw(t, "line"), Lines: rapid.IntRange(0, 3).Draw(t, "count")}
		for rest := strings.Join(lines[in.Line-1:], ""); rest != ""; {
			out, err := in.from(strings.NewReader(file[in.Offset:]))
			var follows bool
			rest, follows = strings.CutPrefix(rest, out.Content)
			if err != nil || !follows || out.Content == "" || len(out.Content) > maxRead || !utf8.ValidString(out.Content) || out.Truncated != (rest != "") {
				t.Fatalf("%+v gave %d bytes, and %d are left: %v", in, len(out.Content), len(rest), err)
			}
			if asked := lines[max(in.Line-1, 0):]; in.Lines > 0 {
				if want := strings.Join(asked[:min(in.Lines, len(asked))], ""); len(want) <= maxRead && out.Content != want {
					t.Fatalf("%+v gave %d bytes, not %d", in, len(out.Content), len(want))
				}
			}
			if out.Truncated && file[out.NextOffset:] != rest {
				t.Fatalf("%+v goes on at %d, with %d of %d bytes left", in, out.NextOffset, len(rest), len(file))
			}
			if in.Line = out.NextLine; in.Line == 0 {
				in = reading{Offset: out.NextOffset}
			}
		}
		if _, err := (reading{Line: len(lines) + 1}).from(strings.NewReader(file)); err == nil {
			t.Fatal("a line past the end was read")
		}
	})
}

func TestOnlyAnImageThatAModelTakesIsAttached(t *testing.T) {
	encode := func(width int) string {
		var data bytes.Buffer
		must(t, png.Encode(&data, image.NewGray(image.Rect(0, 0, width, 1))))
		return data.String()
	}
	for data, want := range map[string]string{
		encode(10):               "[an image, image/png]",
		encode(maxImageSide + 1): "pixels",
		encode(10) + strings.Repeat("\x00", maxImage): "larger than",
		encode(10)[:20]:       "damaged",
		"caf\xe9":             "not UTF-8",
		"GIF89a is a format.": "GIF89a is a format.",
	} {
		out, err := reading{}.from(strings.NewReader(data))
		got := out.text()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || (len(out.images) == 1) != (want[0] == '[') {
			t.Errorf("%.20q gave %q and %d images, not %q", data, got, len(out.images), want)
		}
	}
}

func TestAnEditFindsLinesWhateverTheirEnds(t *testing.T) {
	for text, want := range map[string]string{
		"a.\nb\n": "$1\ny\n", "a.\r\nb\r\n": "$1\r\ny\r\n", "a.\r\nb\n\xe9": "$1\r\ny\n\xe9", "a.\nb\r\n": "$1\ny\r\n",
		"ax\r\nb\n": "", "a.\r\nb\na.\r\nb": "",
	} {
		if got, _, err := (edit{Old: "a.\nb", New: "$1\ny"}).apply(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q became %q, not %q: %v", text, got, want, err)
		}
	}
}

func TestASearchSaysWhyItEndsAsItDoes(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "text"), bytes.Repeat([]byte(strings.Repeat("a", 300)+"\n"), 200), 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "program"), []byte("a\x00"), 0o644))
	for asked, want := range map[filesearch.Request]string{
		{Pattern: "b"}:                  "[nothing matches]",
		{Pattern: `a\na`}:               "span lines",
		{Pattern: "a", Glob: "!*.go"}:   "no file fits the glob",
		{Glob: "*.go,*.md"}:             "no file fits the glob",
		{Pattern: "a", Glob: "program"}: "binary files",
		{Pattern: "a", Limit: 5}:        "raise limit",
		{Pattern: "a", Limit: 150}:      "more than a result can hold",
	} {
		asked.Path = dir
		answer := filesearch.Search(t.Context(), asked)
		if got := (found{Matches: answer.Finds, asked: asked, answer: answer}).text(); !strings.Contains(got, want) {
			t.Errorf("%+v gave %q, not %q", asked, got[max(len(got)-200, 0):], want)
		}
	}
}

func TestALoginGivesWhatItChanged(t *testing.T) {
	output := strings.Join([]string{"/bin/bash\n", "PATH=/bin\x00SAME=1\x00", "Welcome!\n", "PATH=/new:/bin\x00SAME=1\x00PWD=/away\x00NEW=a=b\nc\x00A B=1\x00", "logout\n"}, loginMark)
	if shell, env := parseLogin(output); shell != "/bin/bash" || !maps.Equal(env, map[string]string{"PATH": "/new:/bin", "NEW": "a=b\nc"}) {
		t.Errorf("the shell is %q, and the variables %q", shell, env)
	}
	for size := range strings.LastIndex(output, loginMark) {
		if _, env := parseLogin(output[:size]); env != nil {
			t.Errorf("a login that ended after %d bytes gave %q", size, env)
		}
	}
}

func TestAJobsOutputMayComeInAnyPieces(t *testing.T) {
	const output = "€ 😀 \x1b[32mready\x1b[0m on é"
	for at := range len(output) {
		l := lookout{text: "ready on"}
		if first, second := l.sees([]byte(output[:at])), l.sees([]byte(output[at:])); first == second || l.sees([]byte("more")) {
			t.Errorf("cut at %d, the text was not seen exactly once", at)
		}
		if whole := string(wholeCharacters([]byte(output[:at]))); whole != strings.ToValidUTF8(output[:at], "") {
			t.Errorf("cut at %d, it became %q", at, whole)
		}
	}
}
