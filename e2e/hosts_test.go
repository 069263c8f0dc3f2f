package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

func TestDoctorBootsForksAndResumesAGuest(t *testing.T) {
	t.Parallel()
	// An emulated QEMU would take a minute.
	bin := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(bin, "qemu-system-x86_64"), []byte("#!/bin/sh\nexit 1\n"), 0o755))
	h := rig.New(t, "PATH="+bin+":"+os.Getenv("PATH"))
	report := h.Sbx("doctor", "--boot")
	for _, want := range []string{`(?m)^ok +gvisor .*: boot \d+ ms, fork \d+ ms, pause \d+ ms, resume \d+ ms$`, `(?m)^warn +qemu .*does not run`} {
		if !regexp.MustCompile(want).MatchString(report) {
			t.Errorf("no line matches %s in:\n%s", want, report)
		}
	}
	rig.Equal(t, "what is left", h.States()+h.Sbx("undelete", "--list", "--json"), "[]")

	rig.Must(t, os.WriteFile(filepath.Join(bin, "qemu-system-x86_64"), []byte("#!/bin/sh\necho QEMU emulator version 9.0.0\n"), 0o755))
	if r := h.Try("doctor", "--boot"); r.Code != 1 || !regexp.MustCompile(`(?m)^fail +qemu .*create failed: .*QEMU did not start`).MatchString(r.Stdout) {
		t.Fatal(r)
	}
}

func TestDoctorOffersToLengthenTheLimitAtShutdown(t *testing.T) {
	t.Parallel()
	bin := t.TempDir()
	h := rig.New(t, "PATH="+bin+":"+os.Getenv("PATH"))
	limit := func(text string) api.Check {
		rig.Must(t, os.WriteFile(filepath.Join(bin, "systemctl"), []byte("#!/bin/sh\necho '"+text+"'\n"), 0o755))
		checks := rig.JSON[api.Diagnosis](h, "doctor").Checks
		return checks[len(checks)-1]
	}
	for text, want := range map[string]string{"infinity": "ok", "5min": "ok", "1min 30s": "ok, with a remedy", "5s": "warn, with a remedy"} {
		check := limit(text)
		if strings.Contains(check.Remedy, "TimeoutStopSec=5min") {
			check.Status += ", with a remedy"
		}
		rig.Equal(t, check.Detail, check.Name+": "+check.Status, "shutdown: "+want)
	}
	limit("5s")
	fix := h.Command("doctor", "--fix")
	fix.Stdin = strings.NewReader("n\n")
	expectIn(h, h.Start(fix)().Stderr, "sudo sh -c 'mkdir -p /etc/systemd/system/user@", "Run it? [y/N] Nothing was changed.")
}

func TestTheSyncBeforeAShutdownOutlastsAKill(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a")
	h.Sh("a", "echo unsynced >file")
	rig.Must(t, h.Client().SyncAll(t.Context()))
	h.ProcessesOf("a")[1].Signal(syscall.SIGKILL)
	h.Eventually("it has crashed", func() bool { return h.States() == "a=stopped" })
	h.Expect("a", "cat file", "unsynced")
}

func TestTheEndOfItsNetworksProcessOnlyPausesAWorkspace(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "a")
	startCounter(h, "a")
	all := h.ProcessesOf("a")
	network := all[len(all)-1]
	rig.Equal(t, "it is the network's", network.IsNetwork(), true)
	expectIn(h, readText(t, "/proc", strconv.Itoa(network.PID), "status"), "Seccomp:\t2", "NoNewPrivs:\t1", "CapEff:\t0000000000000000")
	if environ := readText(t, "/proc", strconv.Itoa(network.PID), "environ"); strings.Contains(environ, "HOME=") {
		t.Errorf("it has the user's environment: %q", environ)
	}
	network.Signal(syscall.SIGKILL)
	h.Eventually("it is paused", func() bool { return h.States() == "a=paused" })
	expectCount(h, "a", 1)
}

// As on Ubuntu 22.04, whose keyring has no key of the guests' release and whose mmdebstrap lacks options.
func TestTheFirstCreateWithAnOldKeyringAndMmdebstrap(t *testing.T) {
	rig.Long(t)
	needRoot(t, "cover the host's keyring")
	bin := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(bin, "mmdebstrap"), []byte("#!/bin/sh\n[ \"$1\" = --version ] && echo mmdebstrap 0.8.4\n"), 0o755))
	h := rig.New(t, "PATH="+bin+":"+os.Getenv("PATH"), "SBX_CACHE="+t.TempDir())
	r := h.Start(h.Tool(rig.Need(t, "unshare"), "--mount", "sh", "-ec", `mount -t tmpfs none /usr/share/keyrings; exec "$0" create a`, h.Program))()
	if r.Code != 0 || strings.Contains(r.Stderr, "from the image") {
		t.Fatal(r)
	}
	h.Expect("a", "grep -vc signed-by=/usr/share/keyrings/ /etc/apt/sources.list || true", "0")
}
