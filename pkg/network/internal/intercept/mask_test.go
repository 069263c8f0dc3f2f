package intercept

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

const value, placeholder = "s3cr3t-s3cr3t-value", "sbx_placeholder_0123"

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

// FuzzSubstitute checks that a server's echo of any header gives nothing away, however it is cut up.
func FuzzSubstitute(f *testing.F) {
	for _, text := range []string{"Bearer " + placeholder, basic("me:" + placeholder), "Basic !", "s3cr3t-" + placeholder, strings.Repeat(placeholder, 20), "s3cr3t"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		header := http.Header{"Authorization": {text}}
		used, hidden, err := substitute(header, []Secret{{Name: "TOKEN", Placeholder: placeholder, Value: func() (string, error) { return value, nil }}})
		sent := header.Get("Authorization")
		if err != nil || len(used) == 0 && sent != text || strings.Contains(text, placeholder) && !strings.Contains(sent, value) {
			t.Fatalf("%q became %q, using %q: %v", text, sent, used, err)
		}
		echo, err := io.ReadAll(&maskedBody{ReadCloser: io.NopCloser(iotest.OneByteReader(strings.NewReader(sent))), mask: hidden})
		login, _ := basicLogin(string(echo))
		if err != nil || len(echo) != len(sent) || strings.Contains(string(echo), value) || len(used) > 0 && strings.Contains(login, value) {
			t.Fatalf("%q came back as %q: %v", sent, echo, err)
		}
		if len(used) == 0 && !strings.Contains(sent, value) && string(echo) != sent {
			t.Fatalf("%q was spoilt: %q", sent, echo)
		}
	})
}
