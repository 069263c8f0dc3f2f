package firecracker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"sbx/internal/base/timeouts"
	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/conformance"
)

func TestMain(m *testing.M) { conformance.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onRealFirecracker skips a test where it cannot run, unless `make test-firecracker` says that it can.
func onRealFirecracker(t *testing.T, memoryBytes int64) conformance.Config {
	t.Helper()
	if os.Getenv("SBX_TEST_KVM") == "" && (os.Getenv("SBX_FIRECRACKER") == "" || host.ProbeKVM() != nil) {
		t.Skip("NOT TESTED: the real Firecracker did not run, for want of KVM or $SBX_FIRECRACKER; `make test-firecracker` runs it")
	}
	t.Logf("running as user %d", os.Geteuid())
	// Layers are first folded at the sixteenth.
	return conformance.Config{New: New, Lineage: 18, Shape: driver.Shape{CPUs: min(2, runtime.NumCPU()), MemoryBytes: memoryBytes, DiskBytes: 2 << 30}}
}

func TestRealConformance(t *testing.T) { conformance.Run(t, onRealFirecracker(t, 512*mib)) }

// Above 3 GiB, a guest's memory is two regions with a gap between them.
func TestRealLargeGuest(t *testing.T) {
	b := conformance.NewBench(t, onRealFirecracker(t, 4096*mib))
	g := b.Start(t, b.NewMachine(t))
	g.Expect("sudo grep -c '^100000000-.*System RAM' /proc/iomem", "1")
	const check = "cksum /dev/shm/*"
	for generation := range 3 {
		sums := g.Sh(fmt.Sprintf("head -c 8M /dev/urandom >/dev/shm/%d; %s", generation, check))
		snapshot := g.Capture()
		g.Kill()
		g = b.Start(t, b.Clone(t, snapshot))
		g.Expect(check, sums)

		ram, err := os.Open(filepath.Join(snapshot.Memory(), ramFile))
		must(t, err)
		defer ram.Close()
		const seekData = 3
		if _, err := ram.Seek(3<<30, seekData); err != nil {
			t.Fatalf("the guest has used nothing above 3 GiB: %v", err)
		}
		if size := allocated(t, ram.Name()); size > 1<<30 {
			t.Errorf("the saved memory takes %d MiB", size/mib)
		}
	}
}

func allocated(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	must(t, err)
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

func procDir(g *conformance.Guest) string {
	return fmt.Sprintf("/proc/%d", g.Machine.(*machine).vmm.(jailed).PID())
}

func procField(t *testing.T, path, name string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	_, after, _ := strings.Cut("\n"+string(text), "\n"+name+":")
	line, _, _ := strings.Cut(after, "\n")
	return strings.TrimSuffix(strings.TrimSpace(line), " kB")
}

func procMiB(t *testing.T, path, name string) int {
	kib, err := strconv.Atoi(procField(t, path, name))
	must(t, err)
	return kib >> 10
}

func TestRealProcess(t *testing.T) {
	b := conformance.NewBench(t, onRealFirecracker(t, 512*mib))
	b.Shape.CPUs = 2 // even on a host with one
	g := b.Start(t, b.NewMachine(t))
	t.Run("booted", func(t *testing.T) { checkConfined(t, g, "initrd", "kernel") })
	g.Expect("cat /sys/block/vd?/ro /sys/block/vdc/queue/write_cache", "1\n1\n0\nwrite back")
	g.Pause()
	g = b.Start(t, g.Dir)
	t.Run("restored", func(t *testing.T) { checkConfined(t, g, ramFile, stateFile) })

	private := func() int { return procMiB(t, procDir(g)+"/status", "RssAnon") }
	idle := private()
	if idle > 80 {
		t.Errorf("a restored guest has %d MiB of its own", idle)
	}
	g.Sh("head -c 96M /dev/zero >/dev/shm/big")
	full := private()
	if full < idle+64 {
		t.Fatalf("96 MiB in the guest took the process from %d to %d MiB", idle, full)
	}
	g.Sh("rm /dev/shm/big")
	for deadline := time.Now().Add(timeouts.Scale(30 * time.Second)); private() > full-40; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the process still has %d of %d MiB", private(), full)
		}
	}
	t.Logf("private memory: %d MiB restored, %d MiB with a 96 MiB file, %d MiB and falling without", idle, full, private())

	// Pages that went back to the host and are used again must be in the next capture.
	sum := g.Sh("head -c 4M /dev/urandom >/dev/shm/big; cksum /dev/shm/big")
	g.Capture()
	written := func() int {
		bytes, err := strconv.Atoi(procField(t, procDir(g)+"/io", "wchar"))
		must(t, err)
		return bytes / mib
	}
	before := written()
	snapshot := g.Capture()
	if wrote := written() - before; wrote > 32 {
		t.Errorf("capturing an idle guest made Firecracker write %d MiB", wrote)
	}
	g = b.Start(t, b.Clone(t, snapshot))
	g.Expect("cksum /dev/shm/big", sum)

	g.Spawn("echo b | sudo tee /proc/sysrq-trigger")
	select {
	case <-g.Done():
	case <-time.After(timeouts.Scale(time.Minute)):
		t.Error("a reboot did not end the process")
	}
}

func checkConfined(t *testing.T, g *conformance.Guest, own ...string) {
	threads, _ := filepath.Glob(procDir(g) + "/task/*")
	filtered := 0
	for _, thread := range threads {
		status := thread + "/status"
		if strings.HasPrefix(procField(t, status, "Name"), "kvm-") {
			continue // the kernel's own
		}
		filtered++
		if got := procField(t, status, "Seccomp") + " " + procField(t, status, "CapPrm"); got != "2 0000000000000000" {
			t.Errorf("%s has the seccomp mode and capabilities %s", procField(t, status, "Name"), got)
		}
	}
	if filtered < 4 {
		t.Errorf("found %d threads, want the main one, the API's and two processors", filtered)
	}
	entries, err := os.ReadDir(procDir(g) + "/root")
	must(t, err)
	var got []string
	for _, e := range entries {
		got = append(got, e.Name())
	}
	want := append(own, "api.sock", "capture", "dev", "disk.ext4", "firecracker", "modules.ext4", "root.ext4", "served")
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("Firecracker sees %q, want %q", got, want)
	}
	for _, shared := range []string{"root.ext4", "firecracker", own[1]} {
		var mount syscall.Statfs_t
		must(t, syscall.Statfs(procDir(g)+"/root/"+shared, &mount))
		if mount.Flags&syscall.MS_RDONLY == 0 {
			t.Errorf("%s is mounted writable", shared)
		}
	}
}

// The disk fills up while Firecracker writes the changed pages, which it must not forget.
func TestRealFullDisk(t *testing.T) {
	config := onRealFirecracker(t, 512*mib)
	small := os.Getenv("SBX_TEST_SMALL_DIR")
	if small == "" {
		t.Skip("NOT TESTED: SBX_TEST_SMALL_DIR does not name a file system of about 2 GiB that may be filled")
	}
	b := conformance.NewBench(t, config)
	dir, err := os.MkdirTemp(small, "")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	b.Home = layout.Home(dir)
	g := b.Start(t, b.NewMachine(t))
	sum := g.Sh("head -c 4M /dev/urandom >/dev/shm/big; sync; cksum /dev/shm/big")

	free, err := host.FreeDisk(dir)
	must(t, err)
	ballast, err := os.Create(filepath.Join(dir, "ballast"))
	must(t, err)
	must(t, errors.Join(syscall.Fallocate(int(ballast.Fd()), 0, 0, free-8*mib), ballast.Close()))
	err = g.Suspend(t.Context(), g.Dir.NextMemory())
	if !errors.Is(err, syscall.ENOSPC) || g.Machine.(*machine).ram.lostTrack {
		t.Fatalf("Suspend gave %v", err)
	}
	t.Log(err)
	must(t, errors.Join(os.Remove(ballast.Name()), os.RemoveAll(g.Dir.NextMemory())))
	g.Expect("cksum /dev/shm/big", sum)
	g.Pause()
	b.Start(t, g.Dir).Expect("cksum /dev/shm/big", sum)
}
