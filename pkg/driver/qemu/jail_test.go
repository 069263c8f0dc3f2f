package qemu

import (
	"bytes"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/sys/confine"
	"sbx/pkg/driver/internal/jail"
)

// attempts prints the name of each that works.
const attempts = `
try() { (eval "$2") >/dev/null 2>&1 && printf '%s ' $1; }
try read-own    'read -r line <kernel'
try read-image  'read -r line'
try write-own   'echo >>kernel'
try write-image 'echo >&0 || echo >/proc/self/fd/0'
try read        'read -r line <$DIR/private'
try write       'echo >>$DIR/private'
try create      'echo >$DIR/new'
try chmod       'chmod 600 $DIR/private || perl -e "chmod(0600, *STDIN) or die"'
try list        'ls $DIR'
try connect     'echo >/dev/tcp/127.0.0.1/$PORT'
`

func TestWhatCodeInQEMUsJailCanDo(t *testing.T) {
	bash, err := exec.LookPath("bash")
	must(t, err)
	server, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Addr().String())

	for mode, want := range map[string]string{
		"unconfined": "read-own read-image write-own write-image read write create chmod list connect ",
		"namespaces": "read-own read-image ",
		"landlock":   "read-own read-image ",
	} {
		t.Run(mode, func(t *testing.T) {
			if err := map[string]error{"namespaces": jail.Probe(t.Context(), jail.Spec{}), "landlock": confine.CheckLandlock()}[mode]; err != nil {
				t.Skipf("NOT TESTED: %v", err)
			}
			dir := t.TempDir()
			for _, name := range []string{"kernel", "image", "private"} {
				must(t, os.WriteFile(filepath.Join(dir, name), []byte("text\n"), 0o600))
			}
			image, err := os.Open(filepath.Join(dir, "image"))
			must(t, err)
			defer image.Close()
			var out bytes.Buffer
			c := &command{}
			c.Spec, err = jailFor(bash, false)
			must(t, err)
			c.Dir, c.Image, c.Output, c.Landlock = dir, image, &out, mode == "landlock"
			c.Args, c.Env = append(c.Args, "-c", attempts), []string{"DIR=" + dir, "PORT=" + port, "PATH=/usr/bin:/bin"}
			c.readable("kernel")
			if mode == "unconfined" {
				cmd := exec.Cmd{Path: bash, Args: c.Args, Env: c.Env, Dir: dir, Stdin: image, Stdout: &out}
				must(t, cmd.Run())
			} else {
				j, err := jail.Start(t.Context(), c.Spec)
				must(t, err)
				<-j.Done()
			}
			if out.String() != want {
				t.Errorf("these worked: %q, want %q", &out, want)
			}
		})
	}
}

func TestAHomeDirectoryDoesNotComeAlongWithQEMU(t *testing.T) {
	home := t.TempDir()
	program := filepath.Join(home, "bin", "qemu")
	must(t, errors.Join(os.Mkdir(filepath.Dir(program), 0o700), os.WriteFile(program, nil, 0o700), os.MkdirAll(filepath.Join(home, "share/qemu"), 0o700)))
	spec, err := jailFor(program, false)
	must(t, err)
	var got []string
	for _, f := range spec.Files {
		if rest, ok := strings.CutPrefix(f.Source, home); ok && f.Access != jail.Link {
			got = append(got, rest)
		}
	}
	if strings.Join(got, " ") != "/bin/qemu /share/qemu" {
		t.Errorf("the jail has %q", got)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
