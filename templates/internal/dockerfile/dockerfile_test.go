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
		"FROM a\nRUN x \\\n y\nCOPY a":         "F:4: COPY needs a source and a destination",
		"FROM a\nENV a":                        "F:2: ENV must have two arguments",
		"FROM a\nRUN <<E\nx":                   "F:2: unterminated heredoc",
		"FROM a\nCOPY --form=b c d":            "F:2: COPY has no flag --form",
		"FROM a\nCOPY --from b c d":            "F:2: --from needs a value",
		"FROM a\nSHELL bash":                   "F:2: SHELL takes an array",
		"FROM a b":                             "F:1: FROM takes an image",
		"FROM a AS 1":                          `F:1: "1" cannot name a stage`,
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

func TestScript(t *testing.T) {
	for text, want := range map[string]string{
		"RUN a \\\n && b":              "a  && b",
		"RUN <<-E\n\ta\n\tb\n\tE":      "a\nb\n",
		"RUN cat <<A >f <<B\n1\nA\nB":  "cat <<A >f <<B\n1\nA\nB",
		"RUN <<E python3\nprint()\nE":  "<<E python3\nprint()\nE",
		"RUN <<E\n#!/bin/awk -f\nE\n#": "#!/bin/awk -f\n",
	} {
		all, err := Instructions("F", text)
		if err != nil {
			t.Fatal(err)
		}
		if got, isProgram := all[0].Script(); got != want || isProgram != strings.HasPrefix(want, "#!") {
			t.Errorf("%q: got %q, %v", text, got, isProgram)
		}
	}
}
