package apparmor

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestThePackagesProfileIsTheSame(t *testing.T) {
	shipped, err := os.ReadFile("../../../packaging/apparmor/usr.bin.sbx")
	if want := Profile("usr.bin.sbx", "/usr/bin/sbx"); err != nil || string(shipped) != want {
		t.Errorf("it has %q, want %q: %v", shipped, want, err)
	}
}

func TestAPathStaysTextInTheScript(t *testing.T) {
	const path, name = "/home/a b/é;&(x)/sbx", "home.a.b.....x..sbx"
	script, err := Install(path)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	out, err := exec.Command("sh", "-c", `apparmor_parser() { cat "$2"; }; `+strings.ReplaceAll(script, "/etc/apparmor.d", dir)).Output()
	if _, missing := os.Stat(filepath.Join(dir, name)); err != nil || missing != nil || !slices.Equal(strings.Fields(string(out)), strings.Fields(Profile(name, path))) {
		t.Errorf("%s\nloaded %q: %v, %v", script, out, err, missing)
	}
	for _, c := range "'\"`$\\*?[]{}^@\n" {
		if script, err := Install("/bin/" + string(c)); err == nil {
			t.Errorf("it would run %s", script)
		}
	}
}
