package gitsync

import (
	"context"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/testkit/testforge"
)

func TestGitProtocol(t *testing.T) {
	root := fixture(t)
	server := "git://" + testforge.Inetd(t, "git", "daemon", "--inetd", "--export-all", "--base-path="+root)
	expect(t, checkOut(t, server+"/team/app/", "feat/x").dir, "cat README", "feat/x")
	refuse(t, server+"/team/other", "", problem.NotFound, "no repository")
}

func TestSSH(t *testing.T) {
	server, root := testforge.NewSSH(t), fixture(t)
	sh(t, root, `cp -r team/app.git "team/it's here.git"`)
	t.Setenv("SSH_AUTH_SOCK", "")
	t.Setenv("GIT_SSH_COMMAND", server.Command(t, "mine", "known_hosts"))
	for _, source := range []string{server.URL(root + "/team/app.git"), server.User + "@alias:" + root + "/team/it's here"} {
		if r := checkOut(t, source, "v1"); r.Origin != source {
			t.Errorf("origin is %s, want %s", r.Origin, source)
		}
	}
	refuse(t, server.URL(root+"/team/other"), "", problem.NotFound, "no repository")
	t.Setenv("GIT_SSH_COMMAND", server.Command(t, "stranger", "known_hosts"))
	refuse(t, server.URL(root+"/team/app"), "", problem.Invalid, "ssh-add")
	t.Setenv("GIT_SSH_COMMAND", server.Command(t, "mine", "no_hosts"))
	refuse(t, server.URL(root+"/team/app"), "", problem.Unavailable, "host key", "-p "+server.Port)
}

func TestPrivateAuthority(t *testing.T) {
	server := httptest.NewUnstartedServer(testforge.Backend(t, fixture(t)))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	refuse(t, server.URL+"/team/app", "", problem.Unavailable, "GIT_SSL_CAINFO")

	file := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("GIT_SSL_CAINFO", file)
	checkOut(t, server.URL+"/team/app", "")
}

func TestProxy(t *testing.T) {
	repositories := testforge.Backend(t, fixture(t))
	proxy := testforge.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6czNjcjN0" || r.URL.Host != "forge.test" { // me:s3cr3t
			w.Header().Set("Proxy-Authenticate", `Basic realm="proxy"`)
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		repositories.ServeHTTP(w, r)
	}))
	t.Setenv("no_proxy", "other.test")
	t.Setenv("http_proxy", strings.Replace(proxy, "://", "://me:s3cr3t@", 1))
	checkOut(t, "http://forge.test/team/app", "")
	t.Setenv("http_proxy", strings.Replace(proxy, "://", "://me:s3cr3t-old@", 1))
	refuse(t, "http://forge.test/team/app", "", problem.Unavailable, "proxy")
}

func TestServersThatFail(t *testing.T) {
	repositories := testforge.Backend(t, fixture(t))
	server := testforge.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault, rest, _ := strings.Cut(r.URL.Path[1:], "/")
		r.URL.Path = "/" + rest
		recorded := httptest.NewRecorder()
		repositories.ServeHTTP(recorded, r)
		body := recorded.Body.Bytes()
		switch {
		case fault == "page":
			recorded.Header().Set("Content-Type", "text/html")
			body = []byte("<html>\nSign in</html>\n")
		case fault == "busy":
			recorded.Code = http.StatusServiceUnavailable
		case fault == "moved":
			http.Redirect(w, r, "/fine"+r.URL.RequestURI(), http.StatusMovedPermanently)
			return
		case fault == "cut" && r.Method == http.MethodPost:
			body = body[:len(body)/2]
		case fault == "flip" && strings.Contains(string(body), "PACK"):
			body[strings.Index(string(body), "PACK")+40] ^= 0xff
		}
		w.Header().Set("Content-Type", recorded.Header().Get("Content-Type"))
		w.WriteHeader(recorded.Code)
		_, _ = w.Write(body)
	}))
	checkOut(t, server+"/moved/team/app", "")
	refuse(t, server+"/fine/team/other", "", problem.NotFound, "no repository")
	refuse(t, server+"/page/team/app", "", problem.NotFound, "not answer as a git server")
	refuse(t, server+"/busy/team/app", "", problem.Unavailable, "503")
	refuse(t, server+"/cut/team/app", "", problem.Unavailable)
	refuse(t, server+"/flip/team/app", "", problem.Unavailable, "transfer")

	gone := httptest.NewServer(nil)
	gone.Close()
	t.Setenv("GIT_SSH_COMMAND", "ssh -F none")
	for _, scheme := range []string{"http://me:s3cr3t@", "git://", "ssh://"} {
		refuse(t, scheme+gone.Listener.Addr().String()+"/app", "", problem.Unavailable, "cannot reach")
	}
}

func TestServersThatHang(t *testing.T) {
	arrived := make(chan struct{}, 16)
	silent := testforge.Listen(t, func(conn *net.TCPConn) {
		arrived <- struct{}{}
		_, _ = io.Copy(io.Discard, conn)
	})
	repositories := testforge.Backend(t, fixture(t))
	halfway := testforge.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			repositories.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
		w.(http.Flusher).Flush()
		arrived <- struct{}{}
		<-r.Context().Done()
	}))
	t.Setenv("GIT_SSH_COMMAND", "ssh -F none")
	sources := []string{"http://" + silent, "https://" + silent, "git://" + silent, "ssh://" + silent, halfway}

	scratch := t.TempDir()
	for _, source := range sources {
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-arrived; cancel() }()
		if _, err := Clone(ctx, Request{Source: source + "/team/app", Cache: scratch}); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v, want a cancellation", source, err)
		}
	}
	for _, source := range sources {
		_, err := Clone(t.Context(), Request{Source: source + "/team/app", Cache: scratch, patience: 200 * time.Millisecond})
		if !problem.Is(err, problem.Timeout) {
			t.Errorf("%s: got %v, want a timeout", source, err)
		}
	}
	expect(t, scratch, "find . -mindepth 1 -type d", "")
}
