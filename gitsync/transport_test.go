package gitsync

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sbx/gitsync/internal/remote"
	"sbx/internal/problem"
)

// listen hands each connection to handle and gives the address.
func listen(t *testing.T, handle func(*net.TCPConn)) string {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

// inetd runs a real server on each connection.
func inetd(t *testing.T, argv ...string) string {
	return listen(t, func(conn *net.TCPConn) {
		socket, err := conn.File()
		if err != nil {
			return
		}
		defer socket.Close()
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdin, cmd.Stdout = socket, socket
		_ = cmd.Run() // the client tells whether it worked
	})
}

func TestGitProtocol(t *testing.T) {
	root := fixture(t)
	server := "git://" + inetd(t, "git", "daemon", "--inetd", "--export-all", "--base-path="+root)
	expect(t, checkOut(t, server+"/team/app/", "feat/x").dir, "cat README", "feat/x")
	refuse(t, server+"/team/other", "", problem.NotFound, "no repository")
}

func TestSSH(t *testing.T) {
	const sshd = "/usr/sbin/sshd"
	if _, err := os.Stat(sshd); err != nil {
		t.Skip("NOT TESTED: cloning over ssh needs openssh-server")
	}
	me, err := user.Current()
	check(t, err)
	root := fixture(t)
	sh(t, root, `
		for key in host mine stranger; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		printf 'HostKey %s/host\nAuthorizedKeysFile %s/mine.pub\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n' "$PWD" "$PWD" >sshd_config
		echo "forge $(cat host.pub)" >known_hosts
		cp -r team/app.git "team/it's here.git"`)
	argv := []string{sshd, "-e", "-f", root + "/sshd_config"}
	if _, err := os.Stat("/run/sshd"); err != nil && me.Uid == "0" {
		// As root it needs a directory that its service would make, so it gets a /run of its own.
		argv = append([]string{"unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /run; mkdir /run/sshd; exec "$@"`, "sh"}, argv...)
	}
	if out, err := exec.Command(argv[0], append(argv[1:], "-t")...).CombinedOutput(); err != nil {
		t.Skipf("NOT TESTED: sshd cannot run here: %s", out)
	}
	address := inetd(t, append(argv, "-i")...)
	_, port, _ := net.SplitHostPort(address)
	use := func(key, knownHosts string) {
		config := fmt.Sprintf("IdentityFile %[1]s/%s\nIdentitiesOnly yes\nUserKnownHostsFile %[1]s/%[3]s\nHostKeyAlias forge\nHost alias\nHostName 127.0.0.1\nPort %s\n", root, key, knownHosts, port)
		check(t, os.WriteFile(root+"/ssh_config", []byte(config), 0o600))
	}
	t.Setenv("GIT_SSH_COMMAND", "ssh -F "+root+"/ssh_config")

	use("mine", "known_hosts")
	server := "ssh://" + me.Username + "@" + address + root
	for _, source := range []string{server + "/team/app.git", me.Username + "@alias:" + root + "/team/it's here"} {
		if r := checkOut(t, source, "v1"); r.Origin != source {
			t.Errorf("origin is %s, want %s", r.Origin, source)
		}
	}
	refuse(t, server+"/team/other", "", problem.NotFound, "no repository")
	use("stranger", "known_hosts")
	refuse(t, server+"/team/app", "", problem.Invalid, "ssh-add")
	use("mine", "no_hosts")
	refuse(t, server+"/team/app", "", problem.Unavailable, "host key", "-p "+port)
}

func TestPrivateAuthority(t *testing.T) {
	server := httptest.NewUnstartedServer(backend(t, fixture(t)))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	refuse(t, server.URL+"/team/app", "", problem.Unavailable, "SSL_CERT_FILE")

	file := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("GIT_SSL_CAINFO", file)
	checkOut(t, server.URL+"/team/app", "")
}

func TestProxy(t *testing.T) {
	repositories := backend(t, fixture(t))
	proxy := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Proxy-Authorization") != "Basic bWU6czNjcjN0" || r.URL.Host != "forge.test" { // me:s3cr3t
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
	repositories := backend(t, fixture(t))
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fault, rest, _ := strings.Cut(r.URL.Path[1:], "/")
		r.URL.Path = "/" + rest
		recorded := httptest.NewRecorder()
		repositories.ServeHTTP(recorded, r)
		body := recorded.Body.Bytes()
		switch {
		case fault == "page":
			body = []byte("<html>Sign in</html>")
		case fault == "busy":
			recorded.Code = http.StatusServiceUnavailable
		case fault == "moved":
			http.Redirect(w, r, "/fine"+r.URL.RequestURI(), http.StatusMovedPermanently)
			return
		case fault == "cut" && r.Method == http.MethodPost:
			body = body[:len(body)/2]
		case fault == "flip" && r.Method == http.MethodPost:
			body[strings.Index(string(body), "PACK")+40] ^= 0xff
		}
		w.WriteHeader(recorded.Code)
		_, _ = w.Write(body)
	}))
	checkOut(t, server+"/moved/team/app", "")
	refuse(t, server+"/fine/team/other", "", problem.NotFound, "no repository")
	refuse(t, server+"/page/team/app", "", problem.NotFound, "not answer as a git server")
	refuse(t, server+"/busy/team/app", "", problem.Unavailable, "503")
	refuse(t, server+"/cut/team/app", "", problem.Unavailable)
	refuse(t, server+"/flip/team/app", "", problem.Unavailable, "damaged")

	gone := httptest.NewServer(nil)
	gone.Close()
	t.Setenv("GIT_SSH_COMMAND", "ssh -F none")
	for _, scheme := range []string{"http://me:s3cr3t@", "git://", "ssh://"} {
		refuse(t, scheme+gone.Listener.Addr().String()+"/app", "", problem.Unavailable, "cannot reach", "refused")
	}
}

func TestServersThatHang(t *testing.T) {
	arrived := make(chan struct{}, 16)
	silent := listen(t, func(conn *net.TCPConn) {
		arrived <- struct{}{}
		_, _ = io.Copy(io.Discard, conn)
	})
	repositories := backend(t, fixture(t))
	halfway := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			repositories.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, "0008NAK\n")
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
		if _, err := Clone(ctx, source+"/team/app", "", scratch); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v, want a cancellation", source, err)
		}
	}
	for _, source := range sources {
		_, err := clone(t.Context(), source+"/team/app", "", scratch, remote.Options{Patience: 200 * time.Millisecond})
		if !problem.Is(err, problem.Timeout) {
			t.Errorf("%s: got %v, want a timeout", source, err)
		}
	}
	expect(t, scratch, "ls -A", "")
}

// BenchmarkClone takes the source of the Go distribution, some 11,000 files.
func BenchmarkClone(b *testing.B) {
	root := b.TempDir()
	sh(b, root, `
		git init -q --bare go.git; export GIT_DIR="$PWD/go.git" GIT_WORK_TREE="$(go env GOROOT)/src"
		git add -f "$GIT_WORK_TREE"; git -c gc.auto=0 commit -qm all; git repack -qad`)
	source := serve(b, backend(b, root)) + "/go.git"
	b.Run("gitsync", func(b *testing.B) {
		for b.Loop() {
			c, err := Clone(b.Context(), source, "", b.TempDir())
			check(b, err)
			check(b, c.WriteTar(io.Discard))
		}
	})
	b.Run("git", func(b *testing.B) {
		for b.Loop() {
			sh(b, b.TempDir(), `git clone -q "$1"`, source)
		}
	})
}
