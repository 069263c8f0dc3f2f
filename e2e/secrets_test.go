package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

const secretValue, storedValue = "value-from-the-environment", "value-from-the-store"

// filesHolding leaves out what is shared with the cache, in which no workspace has run.
func filesHolding(h *rig.Host, dir, text string) []string {
	h.T.Helper()
	r := h.Start(h.Tool("grep", "-rlF", "-D", "skip", "--exclude-dir=bases", "--exclude-dir=shared", "--exclude=*.ext4", "--exclude=00000000.layer", text, dir))()
	return strings.Fields(r.Stdout)
}

// vault is a server that tells, backwards, which login it was given. So it can be told apart from an echo.
func vault(w http.ResponseWriter, r *http.Request) {
	login := r.Header.Get("Authorization")
	if _, password, ok := r.BasicAuth(); ok {
		login = password
	}
	switch r.URL.Path {
	case "/echo":
		fmt.Fprint(w, login)
	case "/stream":
		_ = http.NewResponseController(w).EnableFullDuplex()
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	default:
		fmt.Fprint(w, map[string]string{secretValue: "environment", storedValue: "store"}[login])
	}
}

func setSecret(h *rig.Host, name, text string) {
	h.T.Helper()
	cmd := h.Command("secret", "set", name)
	cmd.Stdin = strings.NewReader(text)
	h.Output(cmd)
}

func TestSecrets(t *testing.T) {
	world := outside.Enter(t, map[string]string{"api.test": "203.0.113.1", "other.test": "203.0.113.1", "impostor.test": "203.0.113.2"})
	if world == nil {
		return
	}
	cert, trust := outside.Certificate(t, "api.test", "other.test")
	forged, _ := outside.Certificate(t, "impostor.test")
	h := rig.New(t, trust)
	h.Output(h.Tool("git", "init", "-q", "--bare", "repo.git"))
	git := &cgi.Handler{Path: rig.Need(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_HTTP_EXPORT_ALL=1", "GIT_PROJECT_ROOT=" + h.Dir}}
	outside.Serve(t, world.Listen("203.0.113.1:443"), cert, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); !strings.HasPrefix(r.URL.Path, "/repo.git") {
			vault(w, r)
		} else if password == secretValue {
			git.ServeHTTP(w, r)
		} else {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	outside.Serve(t, world.Listen("203.0.113.1:80"), nil, vault)
	outside.Serve(t, world.Listen("203.0.113.2:443"), forged, func(http.ResponseWriter, *http.Request) { t.Error("the impostor got a request") })

	h.Sbx("ls") // the daemon starts without the value
	h.With("TOKEN="+secretValue).Sbx("create", "box", "--memory", "256M", "--secret", "TOKEN@api.test,impostor.test")
	const ask = `curl -sS -H "Authorization: $TOKEN" `
	works := func(h *rig.Host, name string) { h.T.Helper(); h.Expect(name, ask+"https://api.test", "environment") }

	t.Run("to that host alone", func(t *testing.T) {
		h := h.In(t)
		placeholder := h.Sh("box", "echo $TOKEN")
		for script, want := range map[string]string{
			ask + "--http1.1 -w ' %{http_version}' https://api.test":                                              "environment 1.1",
			ask + "--http2 -w ' %{http_version}' https://api.test":                                                "environment 2",
			ask + "-x http://198.19.255.1:3128 https://api.test":                                                  "environment",
			`sudo curl -sS -u "me:$TOKEN" https://api.test`:                                                       "environment",
			`git ls-remote "https://me:$TOKEN@api.test/repo.git"; echo $?`:                                        "0",
			ask + "https://api.test/echo":                                                                         strings.Repeat("*", len(secretValue)),
			ask + "https://other.test/echo":                                                                       placeholder,
			ask + "http://api.test/echo":                                                                          placeholder,
			ask + "-H Host:other.test -o /dev/null -w %{http_code} https://api.test":                              "421",
			ask + "-o /dev/null -w %{http_code} https://impostor.test":                                            "502",
			"for host in api other; do curl -vs https://$host.test 2>&1 | grep -c 'issuer: CN=sbx' || true; done": "1\n0",
		} {
			h.Expect("box", script, want)
		}
		startSession(h, "box", ask+"-N https://api.test/stream").expect("first")
	})

	t.Run("it lasts, and is nowhere else", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("snapshot", "box", "kept")
		works(h, h.Sbx("fork", "box", "child"))
		h.Sbx("rm", "--force", "child")
		h.Sbx("pause", "box")
		h.Sbx("daemon", "stop")
		works(h, "box")
		if files := filesHolding(h, h.Home, secretValue); len(files) != 1 || !strings.Contains(files[0], "/secrets/held/") {
			t.Errorf("the value is in %q", files)
		}
		said := h.Sbx("audit", "box") + h.Sbx("egress", "box", "--json") + h.Sbx("info", "box", "--json") + h.Sbx("snapshot", "ls", "--json") + fmt.Sprint(h.Processes())
		if expectIn(h, said, "secret    TOKEN api.test:443"); strings.Contains(said, secretValue) {
			t.Errorf("the value is in:\n%s", said)
		}
		h.Sbx("rm", "--force", "box")
		works(h, h.Sbx("create", "box", "--from", "kept"))
		h.Sbx("snapshot", "rm", "kept")
		h.Sbx("rm", "box")
		h.Sbx("undelete", "box")
		works(h, "box")
		h.Sbx("egress", "box", "--remove-secret", "TOKEN")
		h.Expect("box", `echo "[$TOKEN]"`, "[]")
		h.Eventually("the value is gone", func() bool { return len(filesHolding(h, filepath.Join(h.Home, "secrets"), secretValue)) == 0 })
	})

	t.Run("stored", func(t *testing.T) {
		h := h.In(t)
		setSecret(h, "TOKEN", secretValue)
		h.Sbx("egress", "box", "--secret", "TOKEN@api.test")
		works(h, "box")
		setSecret(h, "TOKEN", "\ufeff"+storedValue+"\r\n")
		h.Expect("box", ask+"https://api.test", "store")
		rig.Equal(t, "the list", h.Sbx("secret", "ls", "-q"), "TOKEN")
		h.Sbx("secret", "rm", "TOKEN")
		expectIn(h, h.Sh("box", ask+"https://api.test"), "the secret TOKEN has no value")
	})
}

const goClient = `package main
import ("io"; "net/http"; "os")
func main() {
	request, _ := http.NewRequest("GET", os.Args[1], nil)
	request.Header.Set("Authorization", os.Getenv("TOKEN"))
	response, err := http.DefaultClient.Do(request)
	if err != nil { panic(err) }
	io.Copy(os.Stdout, response.Body)
}`

// TestSecretsInOtherLanguages installs packages, so its server is on the real host's loopback.
func TestSecretsInOtherLanguages(t *testing.T) {
	rig.Long(t)
	cert, trust := outside.Certificate(t, "host.sbx.internal")
	l, port := outside.Loopback(t)
	outside.Serve(t, l, cert, vault)
	h := rig.New(t, trust, "TOKEN="+secretValue)
	h.Sbx("create", "box", "--host-port", port, "--secret", "TOKEN@host.sbx.internal:"+port, "--env", "URL=https://host.sbx.internal:"+port)
	h.Sh("box", "sudo apt-get install -y --no-install-recommends python3-requests nodejs")

	source, program := filepath.Join(h.Dir, "client.go"), filepath.Join(h.Dir, "client")
	rig.Must(t, os.WriteFile(source, []byte(goClient), 0o600))
	rig.Must(t, exec.Command("go", "build", "-tags", "netgo", "-o", program, source).Run())
	file, err := os.Open(program)
	rig.Must(t, err)
	defer file.Close()
	upload := h.Command("exec", "box", "--", "sh", "-c", "cat >/tmp/client; chmod +x /tmp/client")
	upload.Stdin = bufio.NewReader(file)
	h.Output(upload)

	for _, script := range []string{
		`/tmp/client $URL`,
		`python3 -c 'import os, requests; print(requests.get(os.environ["URL"], headers={"Authorization": os.environ["TOKEN"]}).text)'`,
		`python3 -c 'import os, urllib.request as u; print(u.urlopen(u.Request(os.environ["URL"], headers={"Authorization": os.environ["TOKEN"]})).read().decode())'`,
		`node -e 'fetch(process.env.URL, {headers: {Authorization: process.env.TOKEN}}).then(r => r.text()).then(console.log)'`,
	} {
		h.Expect("box", script, "environment")
	}
}
