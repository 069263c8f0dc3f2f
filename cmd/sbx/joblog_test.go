package main

import (
	"io"
	"strings"
	"testing"
)

func TestAJobsOutputIsTheSameHoweverItIsCut(t *testing.T) {
	const output = "\x1b[1m日本\x1b]52;c;eA==\a\x1b[2J\r\n10%\r100%\a\u009b\nend\xe6"
	for want, writer := range map[string]func(io.Writer) io.WriteCloser{
		"\x1b[1m日本\r\n10%\r100%" + `\a\u009b` + "\nend" + `\xe6` + "\x1b[m": func(w io.Writer) io.WriteCloser { return &colouredText{out: w} },
		`{"line":"\u001b[1m日本\u001b]52;c;eA==\u0007\u001b[2J","stream":"stdout"}` + "\n" + `{"line":"10%\r100%\u0007` + "\u009b" + `","stream":"stdout"}` + "\n" +
			`{"line":"end\ufffd","stream":"stdout"}` + "\n": func(w io.Writer) io.WriteCloser { return &jsonLines{out: w, stream: "stdout"} },
	} {
		for cut := range len(output) {
			var got strings.Builder
			w := writer(&got)
			_, _ = w.Write([]byte(output[:cut]))
			_, _ = w.Write([]byte(output[cut:]))
			if err := w.Close(); err != nil || strings.ReplaceAll(got.String(), "\ufffd", `\ufffd`) != want {
				t.Fatalf("cut at %d: got %q, %v", cut, got.String(), err)
			}
		}
	}
}
