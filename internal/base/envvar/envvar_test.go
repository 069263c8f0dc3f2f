package envvar

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

func read(dir, text string) (map[string]string, error) {
	path, env := filepath.Join(dir, ".env"), map[string]string{}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return nil, err
	}
	return env, ReadFile(env, path)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Setenv("FROM_HOST", "host")
	const text = "# note\n\nexport A=1\n B = two words  # note\nC='$x \\n # y'\nD=\"l1\\nl2\nl3\" # note\nE=\nF=a#b=c$d\nFROM_HOST\nNOT_ON_HOST\nG=é"
	want := map[string]string{"A": "1", "B": "two words", "C": `$x \n # y`, "D": "l1\nl2\nl3", "E": "", "F": "a#b=c$d", "FROM_HOST": "host", "G": "é"}
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for form, text := range map[string]string{"plain": text, "CRLF": crlf, "BOM": "\ufeff" + crlf, "UTF-16": utf16} {
		if got, err := read(t.TempDir(), text); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: %q, %v", form, got, err)
		}
	}
}

func TestMistakesAreNamedWithoutTheirValues(t *testing.T) {
	for text, want := range map[string]string{
		"A=1\nB=\"secret":        "line 2: the quote",
		"A='x\ny'\nB='a'secret":  "line 3: there is more",
		"my secret=1":            "line 1: this is not",
		"A: secret":              "line 1: this is not",
		"A=secret\xff":           "not UTF-8",
		strings.Repeat("#", 2e6): "over the limit",
	} {
		_, err := read(t.TempDir(), text)
		if !problem.Is(err, problem.Invalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.30q gave %v, want %q", text, err, want)
		}
	}
}

func TestAnyValueCanBeQuoted(t *testing.T) {
	dir, quote := t.TempDir(), strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`)
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.MapOf(rapid.StringMatching(`[A-Z_][A-Z0-9_]{0,8}`), rapid.StringMatching(`[^\x00]{0,20}`)).Draw(t, "env")
		var text string
		for name, value := range want {
			text += name + `="` + quote.Replace(value) + "\"\n"
		}
		if got, err := read(dir, text); err != nil || !maps.Equal(got, want) || Check(got) != nil {
			t.Fatalf("%q was read as %q, %v", text, got, err)
		}
	})
}

func TestCheckRefusesWhatExecWould(t *testing.T) {
	for _, env := range []map[string]string{{"": "x"}, {"A=B": "x"}, {"A": "\x00"}, {"A": strings.Repeat("x", 128<<10)}} {
		if !problem.Is(Check(env), problem.Invalid) {
			t.Errorf("%.20q passed", env)
		}
	}
}
