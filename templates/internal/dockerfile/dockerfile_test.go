package dockerfile

import (
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

func TestMistakesNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "F:1: file with no instructions",
		"ARG a":                                "F has no FROM",
		"# note\nRUN x":                        "F:2: RUN comes before any FROM",
		"FROM a\nRUN x\n  y":                   "F:3: there is no instruction Y",
		"FROM a\nRUN x \\\n y\nCOPY a":         "F:4: COPY requires at least two arguments",
		"FROM a\nENV a":                        "F:2: ENV must have two arguments",
		"FROM a\nRUN <<E\nx":                   "F:2: unterminated heredoc",
		"FROM a\nCOPY --form=b c d":            "F:2: unknown flag: --form (did you mean from?)",
		"FROM a\nCOPY --from b c d":            "F:2: missing a value on flag: --from",
		"FROM a\nADD --unpack=maybe c d":       "F:2: expecting boolean value",
		"FROM a\nRUN --network=nome x":         `F:2: invalid network mode "nome"`,
		"FROM a\nVOLUME --unset /a":            "F:2: unknown flag: --unset",
		"FROM --reset=all a":                   "F:1: unknown flag: --reset",
		"FROM a\nSHELL bash":                   "F:2: SHELL requires the arguments to be in JSON form",
		"FROM a b":                             "F:1: FROM requires either one or three arguments",
		"FROM a AS 1":                          `F:1: invalid name for build stage: "1"`,
		"FROM a AS b\nFROM a AS B":             `F:2: there is already a stage "b"`,
		"FROM a\nRUN []":                       "F:2: RUN needs an argument",
		"FROM a\n\x1b[2J":                      `F:2: there is no instruction \x1b[2J`,
		"F\x00R\x00":                           "not UTF-8",
		strings.Repeat("FROM a\n", 1001):       "more than 1000 instructions",
		strings.Repeat("# padding\n", 100_000): "over the limit of 256K",
	} {
		if _, err := Parse("F", []byte(text)); !problem.Is(err, problem.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestLineEndsAndByteOrderMarkChangeNothing(t *testing.T) {
	line := rapid.SampledFrom([]string{
		"FROM a", "FROM a AS b", "RUN x \\", "  y", "", "# note", "# escape=`", "RUN <<E", "COPY <<-'E' /f", "\ttext", "E",
		"ENV a=b c=\"d e\"", "ENV a b", "ARG a", `RUN ["a", "b"]`, "ONBUILD RUN x", "COPY --from=b a c", "WORKDIR /a b",
	})
	rapid.Check(t, func(t *rapid.T) {
		text := "FROM z\n" + strings.Join(rapid.SliceOfN(line, 0, 6).Draw(t, "lines"), "\n") + "\n"
		want, wantErr := Parse("F", []byte(text))
		got, err := Parse("F", []byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")))
		if !reflect.DeepEqual(got, want) || (err == nil) != (wantErr == nil) || err != nil && err.Error() != wantErr.Error() {
			t.Fatalf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
		}
	})
}

func TestExpansion(t *testing.T) {
	vars := map[string]string{"A": "v1.2.3", "EMPTY": "", "BIG": strings.Repeat("x", 60_000), "SOME": strings.Repeat("x", 200)}
	for word, want := range map[string]string{
		"$A ${A} '$A' \\$A":                                     "v1.2.3 v1.2.3 $A $A",
		"${EMPTY-a},${EMPTY:-b},${U-c}":                         ",b,c",
		"${EMPTY+a},${EMPTY:+b},${U+c}":                         "a,,",
		"${A#v} ${A##*.} ${A%.*} ${A%%.*}":                      "1.2.3 3 v1.2 v1",
		"${A/./_} ${A//./_} ${A//./$A}":                         "v1_2.3 v1_2_3 v1v1.2.32v1.2.33",
		"${SOME//x/}${SOME//x/}${SOME//x/}${SOME//x/}${EMPTY?}": "",
		"${U?set it}":                                           "U: set it",
		"${A:1:2}":                                              "unsupported modifier",
		"$BIG$BIG":                                              "longer than the limit",
		"${BIG//x/$BIG}":                                        "longer than the limit",
		"${SOME//x/${SOME//x/${SOME//x/${SOME//x/${SOME//x/$SOME}}}}}": "longer than the limit",
	} {
		got, err := Instruction{Where: "F:1", escape: '\\'}.Word(word, vars)
		if err == nil && got != want || err != nil && (want == "" || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "F:1: ")) {
			t.Errorf("%s: got %.80q, %v; want %s", word, got, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("ARG A=b\nFROM a AS b\nRUN --mount=type=cache,target=$A cat << E\nx\nE\nADD --unpack ${A//b/c} /\nONBUILD ENV a b")
	f.Fuzz(func(t *testing.T, text string) {
		all, err := Instructions("F", text)
		for i := 0; err == nil && i < len(all); i++ {
			err = all[i].Expand(map[string]string{"A": "b"})
		}
		if err != nil && !problem.Is(err, problem.Invalid) {
			t.Errorf("got %v, which does not blame the file", err)
		}
	})
}
