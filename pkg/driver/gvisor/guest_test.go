package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/payload"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/conformance"
)

// inGuest is the command that runs one of this package's tests in a guest, whose agent is this very program.
func inGuest(t *testing.T, test string) string {
	argv, err := payload.ContainerArgv(make([]byte, 32))
	must(t, err)
	program, _, _ := strings.Cut(strings.Join(argv, " "), payload.Role)
	return "env SBX_TEST_IN_GUEST=1 " + program + "-test.v -test.run=" + test
}

func newBench(t *testing.T, shape driver.Shape) (*conformance.Bench, *conformance.Guest) {
	b := conformance.NewBench(t, conformance.Config{New: New, Shape: shape})
	return b, b.Start(t, b.NewMachine(t))
}

func TestDisk(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	if out := g.Sh(inGuest(t, "TestOrdinaryFileSystem")); !strings.Contains(out, "--- PASS: TestOrdinaryFileSystem/mappings") {
		t.Fatalf("the checks did not run:\n%s", out)
	}

	if out := g.Sh("sudo " + inGuest(t, "TestOrdinaryFileSystem/capabilities")); !strings.Contains(out, "--- PASS: TestOrdinaryFileSystem/capabilities") {
		t.Fatalf("the check did not run:\n%s", out)
	}

	// gVisor's tmpfs would ignore the flags if they reached it.
	g.Expect("echo kept >/dev/shm/file; fallocate -p -l 4 /dev/shm/file 2>/dev/null || cat /dev/shm/file", "kept")

	t.Log("permissions")
	g.Sh(`sudo sh -c 'umask 077; echo secret >/tmp/secret; mkdir /tmp/closed; touch /tmp/closed/f; cp /bin/id /tmp/id; chmod 4755 /tmp/id'`)
	g.Expect(`for try in 'cat /tmp/secret' 'rm -f /tmp/secret' 'mv /tmp/secret /tmp/mine' 'ln /tmp/secret /tmp/mine' 'chmod 644 /tmp/secret' \
		'stat /tmp/closed/f' 'touch /etc/new' 'mknod /tmp/null c 1 3' 'sudo touch /.sbx/new'; do if $try 2>/dev/null; then echo $try; fi; done; /tmp/id -u`, "0")

	g.Expect("script -qec tty /dev/null </dev/null | cut -c1-9", "/dev/pts/")

	t.Log("mappings and deleted files through snapshots")
	g.Sh("printf 0 >counter; mkfifo ask tell")
	g.Capture()
	g.Sh("exec 3<>gone; echo kept >&3; rm gone; " + inGuest(t, "TestHoldAMapping") + " >log 2>&1 & echo $! >pid")
	const count = "echo >ask; cat tell"
	g.Expect(count, "011")
	snapshot := g.Capture()
	g.Expect(count+"; "+count, "022033")
	b.Start(t, b.Clone(t, snapshot)).Expect(count+"; cat /proc/$(cat pid)/fd/3", "022kept")
	b.Start(t, b.CloneDisk(t, snapshot)).Expect("cat counter", "1")

	t.Log("nothing that a guest makes is special to the host")
	g.Sh("sudo mknod /tmp/null c 1 3; sudo sh -c 'echo >/tmp/null'; ln -s / root; echo unsynced >last")
	g.Kill()
	must(t, filepath.WalkDir(g.Dir.Disk(), func(path string, e fs.DirEntry, err error) error {
		if info, statErr := os.Lstat(path); err == nil && statErr == nil && !e.IsDir() && info.Mode() != 0o600 {
			t.Errorf("%s has the mode %v", e.Name(), info.Mode())
		}
		return err
	}))
	b.Start(t, g.Dir).Expect("cat last; stat -c %F /tmp/null", "unsynced\ncharacter special file")
}

func TestConnectionsLocksAndWatchesOutliveARestore(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	g.Sh(`mkfifo ask tell; perl -MIO::Socket::INET -e '
		$l = IO::Socket::INET->new(Listen => 1, LocalAddr => "127.0.0.1:7000"); $c = IO::Socket::INET->new("127.0.0.1:7000"); $s = $l->accept;
		while (open ASK, "ask") { $line = <ASK>; close ASK; print $c $line; open TELL, ">tell"; print TELL scalar <$s>; close TELL }' >log 2>&1 &`)
	// The server holds a lock, and answers with the name of the next file that is made in "watched".
	g.Sh(`mkdir watched; perl -MIO::Socket::UNIX -e '
		open LOCK, ">lock"; flock LOCK, 2; $dir = "watched"; $fd = syscall ` + fmt.Sprint(unix.SYS_INOTIFY_INIT1) + `, 0; open EVENTS, "<&=$fd";
		syscall ` + fmt.Sprint(unix.SYS_INOTIFY_ADD_WATCH) + `, $fd, $dir, 256; $l = IO::Socket::UNIX->new(Listen => 1, Local => "socket");
		while ($s = $l->accept) { sysread EVENTS, $e, 32; print $s unpack("x16 Z*", $e); close $s }' >log2 2>&1 &
		until test -S socket; do sleep 0.05; done`)
	for _, word := range []string{"one", "two", "three"} {
		g.Expect("echo "+word+" >ask; timeout 60 cat tell", word)
		g.Expect("! flock -n lock true && touch watched/"+word+` && perl -MIO::Socket::UNIX -e 'print readline IO::Socket::UNIX->new("socket")'`, word)
		g = b.Start(t, b.Clone(t, g.Capture()))
	}
}

func TestLimits(t *testing.T) {
	_, g := newBench(t, driver.Shape{CPUs: 1, MemoryBytes: 256 << 20, DiskBytes: 32 << 20})
	g.Expect("nproc; free -m | awk '/Mem/ {print $2}'", "1\n256")
	g.Expect("head -c 40M /dev/zero 2>&1 >big | grep -o 'No space'; du -m big; rm big; head -c 30M /dev/zero >big", "No space\n32\tbig")
	// It grows slowly enough for a busy host, and gives up at twice the limit.
	g.Expect(`sleep 600 >/dev/null 2>&1 & perl -e 'for (1..128) { push @a, "x" x (4<<20); select undef, undef, undef, .01 }' || echo $?; kill $!`, "137")

	// Children that have ended still count, and cost the test nothing.
	g.Expect(`sudo perl -e 'while (defined($pid = fork)) { exit unless $pid; die if ++$n > 600 } print "refused" if $n > 400 && $!{EAGAIN}; wait for 1..$n'`, "refused")

	m := g.Machine.(*machine)
	var cpus unix.CPUSet
	must(t, unix.SchedGetaffinity(m.cmd.Process.Pid, &cpus))
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", m.cmd.Process.Pid))
	if hasQuota := m.group.LimitsCPU() && strings.Contains(string(groups), "sbx-gvisor-"); cpus.Count() > 1 && !hasQuota {
		t.Errorf("the sandbox may use %d CPUs, in the cgroups:\n%s", cpus.Count(), groups)
	}

	// What is in a pipe is the kernel's memory, and no process's.
	g.Spawn(`perl -e 'for (1..1500) { pipe my $r, my $w; fcntl $w, 1031, 1<<20; syswrite $w, "x" x (1<<20); push @a, $r } sleep'`)
	select {
	case <-g.Done():
	case <-time.After(timeouts.Scale(time.Minute)):
		t.Error("the sandbox outgrew its own limit and went on")
	}
}

// An idle guest has a few timers that fire each second. With systrap's own there would be thousands of wakes.
func TestAnIdleGuestSleeps(t *testing.T) {
	_, g := newBench(t, driver.Shape{})
	wakes := func() (total int) {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", g.Machine.(*machine).cmd.Process.Pid))
		must(t, err)
		for _, path := range threads {
			status, _ := os.ReadFile(path) // A thread may have ended.
			var n int
			_, after, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
			_, _ = fmt.Sscan(after, &n)
			total += n
		}
		return total
	}
	for range 30 {
		before := wakes()
		if time.Sleep(500 * time.Millisecond); before > 0 && wakes()-before < 50 {
			return
		}
	}
	t.Fatal("the sandbox never fell quiet")
}

func TestTheSandboxIsConfined(t *testing.T) {
	_, g := newBench(t, driver.Shape{})
	proc := fmt.Sprint("/proc/", g.Machine.(*machine).cmd.Process.Pid)
	status, err := os.ReadFile(proc + "/status")
	must(t, err)
	for _, want := range []string{"Seccomp:\t2\n", "NoNewPrivs:\t1\n"} {
		if !strings.Contains(string(status), want) {
			t.Errorf("its status lacks %q", want)
		}
	}
	if root, err := os.Readlink(proc + "/root"); !strings.HasSuffix(root, " (deleted)") || strings.Contains(string(status), "Uid:\t0\t") {
		t.Errorf("it is the host's root user, or its root directory is %s (%v)", root, err)
	}
	for _, kind := range []string{"user", "pid", "net", "ipc"} {
		theirs, err := os.Readlink(proc + "/ns/" + kind)
		if ours, _ := os.Readlink("/proc/self/ns/" + kind); err != nil || theirs == ours {
			t.Errorf("it has the host's %s namespace (%v)", kind, err)
		}
	}
	files, err := filepath.Glob(proc + "/fd/*")
	must(t, err)
	for _, path := range files {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			t.Errorf("%s is an open directory", path)
		}
	}
}

func TestAPausedGuestNeedsNothingButItsOwnDirectories(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	g.Sh("sleep 600 >/dev/null 2>&1 & echo $! >pid")
	g.Pause()
	// This driver has no cache to take a program from, and could not build one.
	must(t, os.RemoveAll(b.Home.Shared(name)))
	b.Driver = New("/dev/null/home", "/dev/null/cache")
	g = b.Start(t, g.Dir)
	b.Start(t, b.Clone(t, g.Capture())).Sh("kill $(cat pid)")
}

func TestAnImportedProgramIsNeverRun(t *testing.T) {
	b, g := newBench(t, driver.Shape{})
	g.Sh("sleep 600 >/dev/null 2>&1 & echo $! >pid")
	g.Pause()
	imported := func(tail string) layout.Machine {
		dir := b.Clone(t, g.Dir)
		path := filepath.Join(dir.Memory(), bundleDir, bundleProgram)
		program, err := os.ReadFile(path)
		must(t, err, os.Remove(path), os.WriteFile(path, append(program, tail...), 0o600))
		return dir
	}
	b.Start(t, imported("")).Sh("kill $(cat pid)")
	if _, err := b.Load(t, imported("other")); !errors.Is(err, driver.ErrMemoryUnusable) || !errors.Is(err, errForeignBundle) {
		t.Fatalf("got %v", err)
	}
}

func TestCapturesLoseNoMessageOfAFIFO(t *testing.T) {
	_, g := newBench(t, driver.Shape{})
	// Each pair opens its FIFO for each message, so a capture finds some in the middle of that.
	g.Sh(`perl -MPOSIX -e '$SIG{PIPE} = "IGNORE"; for $pair (1..8) { mkfifo "f$pair", 0600; pipe my $acks, my $ack;
		fork or do { for ($n = 1; ; $n++) { open F, ">f$pair"; syswrite F, $n or warn "write: $!"; close F; sysread $acks, $_, 1 } };
		fork or do { for ($n = 1; ; $n++) { open F, "f$pair"; $got = <F>; close F; $got == $n or warn "got $got for $n"; open S, ">seen"; syswrite $ack, "x" } } }' >log 2>&1`)
	for range 20 {
		g.Capture()
	}
	g.Expect("rm seen; until test -e seen; do sleep 0.01; done; cat log", "")
}
