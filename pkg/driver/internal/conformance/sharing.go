package conformance

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"sbx/internal/state/layout"
)

// sealedFiles searches the runtime's descriptors and mappings for a way to write to what a snapshot has.
func sealedFiles(t *testing.T, b *Bench, base layout.Machine) {
	g := b.Start(t, b.Clone(t, base))
	process, ok := g.Machine.(interface{ PID() int })
	if !ok {
		t.Fatal("the machine does not name its process")
	}
	for round := range 2 {
		// A program that keeps running has its file mapped across the capture.
		g.Sh(fmt.Sprintf("cp /bin/sleep sleep%d; ./sleep%[1]d 1000 >/dev/null 2>&1 & sync", round))
		before, snapshot := inodes(t, g.Dir.Disk()), g.Capture()
		g.Sh(fmt.Sprintf("./sleep%d 0", round))
		shared := inodes(t, string(snapshot))
		for id, how := range writableBy(t, process.PID()) {
			if path, ok := shared[id]; ok {
				t.Errorf("the runtime can write to %s, through %s", path, how)
			}
		}
		// A runtime that kept its access would have had a copy put in the place of its layer.
		now := inodes(t, g.Dir.Disk())
		for id, path := range before {
			if _, err := os.Stat(path); err == nil && now[id] == "" {
				t.Errorf("%s was copied", path)
			}
		}
	}
}

type fileID struct{ device, inode uint64 }

func idOf(info fs.FileInfo) fileID {
	st := info.Sys().(*syscall.Stat_t)
	return fileID{st.Dev, st.Ino}
}

func inodes(t *testing.T, dir string) map[fileID]string {
	paths := map[fileID]string{}
	must(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, _ error) error {
		if info, err := os.Stat(path); err == nil && e.Type().IsRegular() {
			paths[idOf(info)] = path
		}
		return nil
	}))
	return paths
}

func writableBy(t *testing.T, pid int) map[fileID]string {
	found := map[fileID]string{}
	fds, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	if err != nil || len(fds) == 0 {
		t.Fatalf("the runtime's descriptors cannot be listed: %v", err)
	}
	for _, fd := range fds {
		// The mode of the link is the descriptor's access.
		link, linkErr := os.Lstat(fd)
		if info, err := os.Stat(fd); err == nil && linkErr == nil && info.Mode().IsRegular() && link.Mode()&0o200 != 0 {
			found[idOf(info)] = fd
		}
	}
	smaps, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	must(t, err)
	var id fileID
	var major, minor uint32
	var mapping, ignored string
	for line := range strings.Lines(string(smaps)) {
		if flags, ok := strings.CutPrefix(line, "VmFlags:"); ok && strings.Contains(flags, " sh ") {
			found[id] = "the mapping " + mapping // Only that of a file that is open for writing has this flag.
		} else if !strings.Contains(strings.Fields(line)[0], ":") {
			_, err := fmt.Sscanf(line, "%s %s %s %x:%x %d", &mapping, &ignored, &ignored, &major, &minor, &id.inode)
			must(t, err)
			id.device = unix.Mkdev(major, minor)
		}
	}
	return found
}
