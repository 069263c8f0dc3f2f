package termtext

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestEscapes(t *testing.T) {
	const text = "é\x1b]0;x\a\u009b\u202e\xff\t\r\n"
	if got, want := Line(text), `é\x1b]0;x\a\u009b\u202e\xff\t\r\n`; got != want {
		t.Errorf("Line gave %q", got)
	}
	if got, want := Lines(text), `é\x1b]0;x\a\u009b\u202e\xff`+"\t\n"; got != want {
		t.Errorf("Lines gave %q", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		if got := Line(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))); !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) {
			t.Fatalf("%q is not safe", got)
		}
	})
}
