package e2e

import (
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"

	"sbx/internal/testkit/testforge"
)

func TestOneCommandDoesNotTurnOffTheBrokersTLSChecks(t *testing.T) {
	t.Parallel()
	h, forge := gitHost(t)
	server := httptest.NewUnstartedServer(testforge.Backend(t, forge))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	h.WriteFiles(h.Dir, map[string]string{
		"ca.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		"lax":    "[http]\nsslVerify = false\n",
	})
	distrusts := func(name, after string) {
		t.Helper()
		if r := h.Try("exec", name, "--", "git", "push", "origin", "HEAD:refs/heads/new"); r.Code == 0 || !strings.Contains(r.Stderr, "cannot trust") {
			t.Fatalf("after %s: %v", after, r)
		}
	}
	// This command also starts the daemon, and the supervisor inherits from that.
	lax := h.With("GIT_SSL_NO_VERIFY=1")
	lax.Sbx("create", "a", "--repo", server.URL+"/app.git", "--memory", "512M")
	distrusts("a", "the create")
	lax.With("GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.sslVerify", "GIT_CONFIG_VALUE_0=false").Sh("a", "true")
	distrusts("a", "an exec")
	for _, variable := range []string{"GIT_SSL_CAINFO=" + h.Dir + "/ca.pem", "GIT_CONFIG_GLOBAL=" + h.Dir + "/lax"} {
		h.With(variable).Sh("a", "git fetch")
		// The supervisor sees the end of a command a moment after the client does.
		h.Eventually(variable+" has gone", func() bool { return h.Try("exec", "a", "--", "git", "fetch").Code != 0 })
		distrusts("a", variable)
	}
	lax.Sbx("fork", "a", "b")
	distrusts("b", "a fork")
}
