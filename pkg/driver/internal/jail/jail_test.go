package jail

import (
	"bufio"
	"bytes"
	"errors"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"sbx/internal/base/link"
	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/sys/lock"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func needJails(t *testing.T) {
	err := Probe(t.Context(), Spec{Tap: true})
	if problem.Is(err, problem.Unavailable) {
		t.Skipf("NOT TESTED: %v; %s", err, problem.From(err).Hint)
	}
	must(t, err)
}

func TestAProgramGetsItsFilesAndATap(t *testing.T) {
	needJails(t)
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	if out, err := exec.Command("go", "build", "-o", in("inmate"), "./testdata/inmate").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	const odd = "-- own, \xff"
	must(t, errors.Join(os.WriteFile(in("shared"), nil, 0o600), os.WriteFile(in(odd), nil, 0o600)))
	outside, err := net.Listen("unix", in("s"))
	must(t, err)
	defer outside.Close()
	held, err := lock.Try(in("lock"))
	must(t, err)
	report, output, err := os.Pipe()
	must(t, err)
	defer report.Close()

	j, err := Start(t.Context(), Spec{
		Files: []File{{in("inmate"), "inmate", Run}, {in("shared"), "shared", Read}, {in(odd), "own", Write}, {"/dev/net/tun", "dev/net/tun", Device}},
		Args:  []string{"/inmate", in("s")}, Output: output, Lock: held, Tap: true,
	})
	must(t, errors.Join(err, output.Close(), held.Close()))
	defer j.Kill()
	defer time.AfterFunc(timeouts.Scale(time.Minute), j.Kill).Stop()
	lines := bufio.NewScanner(report)
	for _, want := range []string{
		". dev dev/net dev/net/tun inmate own shared ",
		"write shared: open /shared: read-only file system",
		"write own: <nil>",
		"unmount: operation not permitted",
		"pid 1 capabilities [{0 0 0} {0 0 0}] environment []",
		"ready",
	} {
		if lines.Scan(); lines.Text() != want {
			t.Fatalf("the program said %q, want %q", lines.Text(), want)
		}
	}
	if own, _ := os.ReadFile(in(odd)); string(own) != "inmate" {
		t.Errorf("its own file holds %q", own)
	}
	if _, err := j.Connect(t.Context(), "link.sock"); err == nil {
		t.Error("a symbolic link led out of the jail")
	}
	checkEcho(t, j.link)

	if isHeld, _ := lock.Held(in("lock")); !isHeld {
		t.Error("the program does not hold the lock")
	}
	j.Kill()
	if _, err := j.Link().Read(make([]byte, link.MaxFrame)); err == nil {
		t.Error("the link outlives the program")
	}
}

// checkEcho sends a burst of full frames, far more than a socket's buffer holds, before it reads any.
func checkEcho(t *testing.T, l tapLink) {
	frame := func(size int, fill byte) []byte {
		return slices.Concat(link.GuestMAC, link.GatewayMAC, []byte{0x88, 0xb5}, bytes.Repeat([]byte{fill}, size-14))
	}
	got := make([]byte, 1<<17)
	// The bridge opens a moment after the program has attached.
	for err := os.ErrDeadlineExceeded; err != nil; {
		_, err = l.Write(frame(60, 0))
		must(t, errors.Join(err, l.SetReadDeadline(time.Now().Add(50*time.Millisecond))))
		_, err = l.Read(got)
	}
	must(t, l.SetReadDeadline(time.Time{}))
	const burst = 200
	for i := range burst {
		_, err := l.Write(frame(link.MaxFrame, byte(i)))
		must(t, err)
	}
	for i := 0; i < burst; {
		n, err := l.Read(got)
		must(t, err)
		if bytes.Equal(got[:n], frame(60, 0)) {
			continue
		}
		if !bytes.Equal(got[:n], frame(link.MaxFrame, byte(i))) {
			t.Fatalf("frame %d came back as %d bytes that start %x", i, n, got[:min(n, 40)])
		}
		i++
	}
}

func TestAFailureInsideComesOut(t *testing.T) {
	needJails(t)
	missing := filepath.Join(t.TempDir(), "missing")
	for want, spec := range map[string]Spec{
		"cannot mount the guest's files: open " + missing:           {Files: []File{{missing, "file", Read}}},
		"cannot run the guest's runtime: no such file or directory": {Args: []string{"/absent"}},
	} {
		if _, err := Start(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheRoleIsRefusedOutsideAJail(t *testing.T) {
	if status := Main([]string{"--"}); status != 2 {
		t.Errorf("exit status %d", status)
	}
}

func TestRemedies(t *testing.T) {
	const appArmor = "kernel/apparmor_restrict_unprivileged_userns"
	for _, c := range []struct {
		step           step
		errno          syscall.Errno
		setting, value string
		want           string
	}{
		{stepNamespaces, syscall.EACCES, appArmor, "1", "sbx doctor --fix"},
		{stepNamespaces, syscall.EPERM, appArmor, "1", "sbx doctor --fix"},
		{stepFUSE, syscall.EACCES, appArmor, "0", "sudo chmod 666 /dev/fuse"},
		{stepFUSE, syscall.ENOENT, appArmor, "0", "sudo modprobe fuse"},
		{stepNamespaces, syscall.EPERM, appArmor, "0", "in a container"},
		{stepNamespaces, syscall.EPERM, "kernel/unprivileged_userns_clone", "0", "sudo sysctl kernel.unprivileged_userns_clone=1"},
		{stepNamespaces, syscall.ENOSPC, "user/max_user_namespaces", "0", "sudo sysctl user.max_user_namespaces="},
		{stepNamespaces, syscall.ENOSPC, "user/max_net_namespaces", "0", "sudo sysctl user.max_net_namespaces="},
		{stepTap, syscall.ENOENT, appArmor, "1", "sudo modprobe tun"},
		{stepTap, syscall.EACCES, appArmor, "0", "sudo chmod 666 /dev/net/tun"},
		{stepBridge, syscall.ENOPKG, appArmor, "0", "sudo modprobe bridge"},
	} {
		sent := &setupError{c.step, &fs.PathError{Op: "do", Path: "it", Err: c.errno}}
		got := problem.From(explain(parseSetupError(sent.encode()), fstest.MapFS{"proc/sys/" + c.setting: {Data: []byte(c.value + "\n")}}))
		if got.Code != problem.Unavailable || !strings.HasPrefix(got.Message, sent.Error()) || !strings.Contains(got.Hint, c.want) {
			t.Errorf("%v with %s=%s gave %+v", sent, c.setting, c.value, got)
		}
	}
}
