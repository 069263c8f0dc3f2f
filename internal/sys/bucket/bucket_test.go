package bucket

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/base/problem"
)

// serve also points the process's own environment at the server, with keys that no case should use.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_ENDPOINT_URL_S3": server.URL, "AWS_ACCESS_KEY_ID": "daemon", "AWS_SECRET_ACCESS_KEY": "daemon",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "",
	} {
		t.Setenv(name, value)
	}
	return server.URL
}

func TestTheCallersSettingsReplaceTheDaemons(t *testing.T) {
	var seen string
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) { seen = r.URL.Path + " " + r.Header.Get("Authorization") })
	config := filepath.Join(t.TempDir(), "config")
	profile := "[profile work]\r\nregion = eu-north-1\r\nendpoint_url = " + url + "/profile\r\naws_access_key_id = filed\r\naws_secret_access_key = s\r\n"
	if err := os.WriteFile(config, []byte(profile), 0o600); err != nil {
		t.Fatal(err)
	}
	for want, env := range map[string][]string{
		"/own/b/k AWS4-HMAC-SHA256 Credential=caller/":    {"AWS_ENDPOINT_URL=" + url + "/own", "AWS_ACCESS_KEY_ID=caller", "AWS_SECRET_ACCESS_KEY=s"},
		"/profile/b/k AWS4-HMAC-SHA256 Credential=filed/": {"AWS_PROFILE=work", "AWS_CONFIG_FILE=" + config},
	} {
		b, err := Open(t.Context(), "b", SettingsIn(env), "")
		if err != nil || !strings.HasPrefix(b.Endpoint, url) {
			t.Fatalf("%v gives %+v: %v", env, b, err)
		}
		if _, err := b.Has(t.Context(), "k"); err != nil || !strings.HasPrefix(seen, want) {
			t.Errorf("%v sent %q: %v", env, seen, err)
		}
	}
	if _, err := Open(t.Context(), "b", SettingsIn([]string{"AWS_ENDPOINT_URL=" + url, "AWS_ACCESS_KEY_ID=alone"}), ""); !problem.Is(err, problem.Invalid) {
		t.Errorf("half a key: %v", err)
	}
}

func TestOnlyFailuresThatPassAreTriedAgain(t *testing.T) {
	for _, c := range []struct {
		status      int
		code, cause string
	}{
		{503, "SlowDown", ""}, {400, "BadDigest", ""},
		{403, "InvalidAccessKeyId", "refuses the credentials"}, {404, "NoSuchBucket", "no bucket named b"}, {301, "PermanentRedirect", "another region"},
	} {
		requests := 0
		serve(t, func(w http.ResponseWriter, _ *http.Request) {
			if requests++; requests == 1 {
				w.WriteHeader(c.status)
				fmt.Fprintf(w, "<Error><Code>%s</Code><Message>the key AKIA123</Message></Error>", c.code)
			}
		})
		b, err := Open(t.Context(), "b", SettingsIn(os.Environ()), "")
		if err != nil {
			t.Fatal(err)
		}
		err = b.Put(t.Context(), "k", []byte("data"))
		if c.cause == "" && err != nil || c.cause != "" && (err == nil || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "AKIA") || problem.From(err).Hint == "") {
			t.Errorf("%s, after %d requests: %v", c.code, requests, err)
		}
	}
}
