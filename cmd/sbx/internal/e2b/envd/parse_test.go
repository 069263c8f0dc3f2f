package envd

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestSignatures(t *testing.T) {
	// The digests are from Python's hashlib, of "a b:read::token" and of "a b:write:root:token:100".
	const read, expired = "/files?path=a+b&signature=v1_DSvGQRuZEv3Lg%2BAYSs4nL7tgcmbA6glTzOQSdcQpnN4", "/files?path=a+b&username=root&signature_expiration=100&signature=v1_fhqnfSkcLDSo2DjPhBEvzWOvA8nLq2AFka%2FbdOXz7E0"
	for _, c := range []struct {
		method, address, token string
		want                   error
	}{
		{"GET", read, "token", nil},
		{"POST", read, "token", errBadSignature},
		{"GET", read, "other", errBadSignature},
		{"GET", read + "&username=root", "token", errBadSignature},
		{"GET", strings.Replace(read, "/files", "/health", 1), "token", errBadSignature},
		{"POST", expired, "token", ErrExpired},
		{"POST", strings.Replace(expired, "=100", "=9999999999", 1), "token", errBadSignature},
	} {
		if got := CheckSignature(httptest.NewRequest(c.method, c.address, nil), c.token); !errors.Is(got, c.want) {
			t.Errorf("%s %s with %s: got %v, want %v", c.method, c.address, c.token, got, c.want)
		}
	}
}

func TestARangeIsWhatNetHTTPWouldServe(t *testing.T) {
	const text = "0123456789"
	rapid.Check(t, func(t *rapid.T) {
		header := rapid.StringMatching(`bytes=1?[0-9]?-1?[0-9]?`).Draw(t, "header")
		r, w := httptest.NewRequest("GET", "/", nil), httptest.NewRecorder()
		r.Header.Set("Range", header)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
		want := ""
		if w.Code == http.StatusPartialContent {
			want = w.Body.String()
		}
		if part, _ := parseRange(header, int64(len(text))); text[part.start:][:part.length] != want {
			t.Fatalf("got %v, want %q", part, want)
		}
	})
}

func TestAnUploadArrivesWholeOrFails(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var body bytes.Buffer
		var want, got []string
		form := multipart.NewWriter(&body)
		for _, name := range rapid.SliceOfN(rapid.StringMatching(`[a-z/ é;"\\]{1,9}`), 1, 3).Draw(t, "names") {
			contents := rapid.SliceOf(rapid.Byte()).Draw(t, "contents")
			part, _ := form.CreateFormFile("file", name)
			_, _ = part.Write(contents)
			want = append(want, fmt.Sprintf("%q %q", name, contents))
		}
		form.Close()
		sent, header := body.Bytes(), http.Header{"Content-Type": {form.FormDataContentType()}}
		cut := rapid.Bool().Draw(t, "cut")
		if cut {
			sent = sent[:rapid.IntRange(0, len(sent)-len("--\r\n")).Draw(t, "length")]
		}
		if rapid.Bool().Draw(t, "gzip") {
			var packed bytes.Buffer
			w := gzip.NewWriter(&packed)
			_, _ = w.Write(sent)
			w.Close()
			sent, header["Content-Encoding"] = packed.Bytes(), []string{"gzip"}
		}
		r := httptest.NewRequest("POST", filesPath, bytes.NewReader(sent))
		r.Header = header
		err := eachFile(r, func(path string, contents io.Reader) error {
			data, err := io.ReadAll(gathering{contents})
			if err == nil {
				got = append(got, fmt.Sprintf("%q %q", path, data))
			}
			return err
		})
		if !slices.Equal(got, want[:len(got)]) || !cut && (err != nil || len(got) != len(want)) {
			t.Fatalf("got %q and %v, want %q", got, err, want)
		}
	})
}
