package e2e

import (
	"bytes"
	"debug/elf"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
)

// rotMemory changes, in place, a byte of each copy of text in the files that match a pattern, and gives the last such file.
func rotMemory(t testing.TB, pattern, text string) (damaged string) {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	rig.Must(t, err)
	for _, path := range paths {
		data, _ := os.ReadFile(path) // Some are directories.
		for at := bytes.Index(data, []byte(text)); at >= 0; at = bytes.Index(data, []byte(text)) {
			data[at]++
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			rig.Must(t, err)
			_, err = f.WriteAt(data[at:][:1], int64(at))
			rig.Must(t, err)
			rig.Must(t, f.Close())
			damaged = path
		}
	}
	if damaged == "" {
		t.Fatalf("no file in %s has %q", pattern, text)
	}
	return damaged
}

// The text is put together in the guest, so that only the file has it.
const (
	writeBalance = `printf 'BAL%s=100' ANCE >/dev/shm/account; echo kept >file`
	balance      = "BALANCE=100"
)

func TestDamagedMemoryIsNeverGivenToAGuest(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "SBX_MEMORY=256M")
	h.Sbx("create", "a")
	memory := filepath.Join(h.Home, "workspaces/a/machine/memory")
	for _, damage := range []func() string{
		func() string { return rotMemory(t, memory+"/*", balance) },
		func() string {
			path := rotMemory(t, memory+"/*", balance)
			rig.Must(t, os.Truncate(path, 4096))
			return path
		},
		func() string {
			rig.Must(t, os.Remove(memory+"/sums.json"))
			return memory + "/sums.json"
		},
	} {
		h.Sh("a", writeBalance)
		h.Sbx("pause", "a")
		h.Sbx("doctor", "--state")
		name := "memory/" + filepath.Base(damage())
		if r := h.Try("doctor", "--state"); r.Code != 1 || !strings.Contains(r.Stdout, name) {
			t.Errorf("want %s to be named by %s", name, r)
		}
		expectBoot(h, "a", " is damaged")
		h.Expect("a", "cat file; ls /dev/shm", "kept")
	}
}

func TestARunningGuestOutlivesDamageToItsLastCapture(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "SBX_DRIVER=gvisor")
	h.Sbx("create", "a")
	h.Sh("a", writeBalance)
	h.Sbx("snapshot", "a", "s")
	rotMemory(t, filepath.Join(h.Home, "snapshots/s/machine/memory/*"), balance)
	h.Expect(h.Sbx("fork", "a"), "cat /dev/shm/account", balance)
	h.Sbx("pause", "a")
	h.Expect("a", "cat /dev/shm/account", balance)
	if r := h.Try("create", "b", "--from", "s"); r.Code != 0 || !strings.Contains(r.Stderr, "fails its checksum") {
		t.Errorf("want a boot from %s", r)
	}
	h.Expect("b", "cat file; ls /dev/shm", "kept")
}

func TestAWorkspaceBootsIfItsSavedProgramCrashes(t *testing.T) {
	t.Parallel()
	h := rig.New(t, "SBX_DRIVER=gvisor")
	h.Sbx("create", "a")
	h.Sh("a", writeBalance)
	h.Sbx("pause", "a")
	path := filepath.Join(h.Home, "workspaces/a/machine/memory/kit/sbx")
	program, err := os.ReadFile(path)
	rig.Must(t, err)
	parsed, err := elf.NewFile(bytes.NewReader(program))
	rig.Must(t, err)
	for _, part := range parsed.Progs {
		if part.Type == elf.PT_LOAD && part.Flags&elf.PF_X != 0 {
			clear(program[part.Off+parsed.Entry-part.Vaddr : part.Off+part.Filesz])
		}
	}
	// The file is a link to the cache's, so it is replaced and not changed.
	rig.Must(t, os.Remove(path))
	rig.Must(t, os.WriteFile(path, program, 0o755))
	expectBoot(h, "a", "kit/sbx is damaged")
	h.Expect("a", "cat file", "kept")
}

func TestACaptureAddsOnlyTheMemoryThatChanged(t *testing.T) {
	t.Parallel()
	const filled, most = 200 << 20, 32 << 20
	h := rig.New(t, "SBX_DRIVER=gvisor")
	h.Sbx("create", "a")
	h.Sh("a", "head -c 200M /dev/urandom >/dev/shm/data")
	added := func(args ...string) int64 {
		before := rig.JSON[api.Usage](h, "df").StateBytes
		h.Sbx(args...)
		return rig.JSON[api.Usage](h, "df").StateBytes - before
	}
	if first := added("snapshot", "a", "first"); first < filled {
		t.Fatalf("the first capture added only %d bytes", first)
	}
	for _, args := range [][]string{{"fork", "a", "b"}, {"fork", "b", "c"}, {"snapshot", "c", "s"}, {"pause", "c"}} {
		want := h.Sh(args[1], "dd if=/dev/urandom of=/dev/shm/data bs=1M seek=50 count=10 conv=notrunc status=none; cksum /dev/shm/data")
		if bytes := added(args...); bytes > most {
			t.Errorf("%q added %d bytes", args, bytes)
		}
		if args[0] != "snapshot" {
			h.Expect(args[len(args)-1], "cksum /dev/shm/data", want)
		}
	}
	h.Sbx("snapshot", "rm", "first", "s")
	h.Sbx("rm", "--force", "a", "b")
	h.Sh("c", "rm /dev/shm/data")
	if bytes := added("pause", "c"); bytes > -filled*3/4 {
		t.Errorf("a pause after the memory was freed added %d bytes", bytes)
	}
}
