package mcp

import (
	"bytes"
	"flag"
	"image"
	"image/png"
	"maps"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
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
