package termtext

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// FuzzLine checks that nothing from a guest's console can steer a terminal.
func FuzzLine(f *testing.F) {
	f.Add("\x1b]0;title\a\r\n\u009b2J\u202e\xff\xc2")
	f.Fuzz(func(t *testing.T, text string) {
		for _, shown := range []string{Line(text), strings.NewReplacer("\n", "", "\t", "").Replace(Lines(text))} {
			if strings.ContainsFunc(shown, unicode.IsControl) || !utf8.ValidString(shown) {
				t.Errorf("%q is shown as %q", text, shown)
			}
		}
	})
}
