package intercept

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"sbx/internal/state/netpolicy"
	"sbx/pkg/api"
	"sbx/pkg/network/internal/egress"
)

const value, placeholder = "s3cr3t-s3cr3t-value", "sbx_placeholder_0123"

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

// echoed passes text through a mask, a byte at a time.
func echoed(t *testing.T, hidden mask, text string) string {
	got := httptest.NewRecorder()
	synctest.Test(t, func(t *testing.T) { // in which no pause passes for the server's
		w := &maskedWriter{ResponseWriter: got, mask: hidden}
		defer w.stop()
		if _, err := io.Copy(w, iotest.OneByteReader(strings.NewReader(text))); err != nil {
			t.Fatal(err)
		}
		w.release()
	})
	return got.Body.String()
}

func TestAGuestCannotSpoilTheMask(t *testing.T) {
	overlapping := strings.Repeat("x", 30) + value[:1]
	if echo := echoed(t, mask{}.with(overlapping).with(value), overlapping+value[1:]); strings.Trim(echo, "*") != "" {
		t.Errorf("it came back as %q", echo)
	}
}

func TestAGoodGuessIsHeldBackLikeABadOne(t *testing.T) {
	for _, guess := range []string{value[:5], "wrong"} {
		synctest.Test(t, func(t *testing.T) {
			got := httptest.NewRecorder()
			w := &maskedWriter{ResponseWriter: got, mask: mask{}.with(value)}
			fmt.Fprint(w, "line\n"+guess)
			w.mu.Lock()
			atOnce := got.Body.String()
			w.mu.Unlock()
			time.Sleep(holdTime)
			if synctest.Wait(); atOnce != "line\n" || got.Body.String() != "line\n"+guess {
				t.Errorf("%q came at once, and %q in the end", atOnce, got.Body)
			}
		})
	}
}

func TestErrorsQuoteNoSecret(t *testing.T) {
	j := New(Secrets{List: []Secret{{
		Name: "TOKEN", Placeholder: placeholder, Hosts: netpolicy.Rules{{Name: "a.test"}}, Value: func() (string, error) { return value, nil },
	}}}, nil, func(api.AuditEvent) {})
	request, got := httptest.NewRequest(http.MethodGet, "https://a.test/", nil), httptest.NewRecorder()
	request.Header = http.Header{"Connection": {"upgrade"}, "Upgrade": {placeholder}, "Authorization": {placeholder}}
	j.forward(got, request, egress.Target{Host: "a.test", Port: 443}, quoting{t})
	if got.Code != http.StatusBadGateway || strings.Contains(got.Body.String(), value[:8]) {
		t.Errorf("got %d %q", got.Code, got.Body)
	}
}

// quoting is a transport that fails with a part of a header.
type quoting struct{ t *testing.T }

func (q quoting) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Upgrade") != placeholder || r.Header.Get("Authorization") != value {
		q.t.Errorf("the server got %q", r.Header)
	}
	return nil, fmt.Errorf("malformed %.10q", r.Header.Get("Authorization"))
}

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
		echo := echoed(t, hidden, sent)
		login, _ := basicLogin(echo)
		if len(echo) != len(sent) || strings.Contains(echo, value) || len(used) > 0 && strings.Contains(login, value) {
			t.Fatalf("%q came back as %q", sent, echo)
		}
		if len(used) == 0 && !strings.Contains(sent, value) && echo != sent {
			t.Fatalf("%q was spoilt: %q", sent, echo)
		}
	})
}
