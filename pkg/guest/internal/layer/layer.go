// Package layer is the guest's part in building a Dockerfile. It finds changes
// by comparing the status of files, so it needs nothing of the driver's disk.
package layer

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/buildproto"
	"sbx/internal/sys/payload"
)

const (
	// notesFile is in memory, and so in no layer.
	notesFile = "/dev/.sbx-build"
	// clockTick is the longest step of the clock that files take their times from.
	clockTick = 10 * time.Millisecond
)

// notes are what one run of the helper leaves for the next.
type notes struct {
	Files index
	// Mounted are the mount points of this step, and Made what had to be made for them.
	Mounted, Made []string
}

// Main carries out a verb of package buildproto.
func Main(args []string) error {
	// It rewrites the root and ends every process, which must never happen on a host.
	first, _ := os.ReadFile("/proc/1/cmdline")
	if os.Getppid() != 1 || !bytes.Contains(first, []byte("\x00"+payload.Role+"\x00")) || len(args) == 0 {
		return errors.New("this role is for the workspace that `sbx template build` makes")
	}
	switch {
	case args[0] == buildproto.Prepare:
		return prepare(args[1:])
	case args[0] == buildproto.Diff:
		return diff()
	case args[0] == buildproto.Fetch && len(args) == 2:
		return fetch(os.Stdout, args[1])
	}
	return fmt.Errorf("unknown verb %q", args[0])
}

func prepare(targets []string) error {
	// What a step writes in /run is part of the image.
	if _, err := os.Stat(notesFile); err != nil {
		if err := unix.Unmount("/run", unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount /run: %w", err)
		}
	}
	if err := apply("/", os.Stdin); err != nil {
		return err
	}
	var n notes
	for i, target := range targets {
		if err := n.mount(filepath.Join(buildproto.MountsDir, strconv.Itoa(i)), target); err != nil {
			return fmt.Errorf("mount %s: %w", target, err)
		}
	}
	var err error
	if n.Files, err = scanRoot(); err != nil {
		return err
	}
	return n.save()
}

func (n *notes) mount(source, target string) error {
	target, readOnly := strings.CutPrefix(target, buildproto.ReadOnly)
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	for missing := target; ; missing = filepath.Dir(missing) {
		if _, err := os.Lstat(missing); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		n.Made = append(n.Made, missing)
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if slices.Contains(n.Made, target) {
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	}
	if err != nil {
		return err
	}
	n.Mounted = append(n.Mounted, target)
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil || !readOnly {
		return err
	}
	return unix.Mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

func diff() error {
	// A step that came from the cache leaves no process, so none may be left by one that ran.
	_ = syscall.Kill(-1, syscall.SIGKILL)
	f, err := os.Open(notesFile)
	if err != nil {
		return fmt.Errorf("the step deleted the builder's notes: %w", err)
	}
	defer f.Close()
	var n notes
	if err := gob.NewDecoder(f).Decode(&n); err != nil {
		return err
	}
	now, err := scanRoot()
	if err != nil {
		return err
	}
	if err := pack(os.Stdout, "/", n.Files, now); err != nil {
		return err
	}
	for _, target := range slices.Backward(n.Mounted) {
		if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", target, err)
		}
	}
	slices.Sort(n.Made)
	for _, made := range slices.Backward(n.Made) {
		_ = os.Remove(made) // it stays if the step has put something in it
	}
	return errors.Join(os.RemoveAll(buildproto.MountsDir), notes{Files: now}.save())
}

func (n notes) save() error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(n); err != nil {
		return err
	}
	// A write in the tick of a file's last change would go unseen.
	time.Sleep(clockTick)
	return os.WriteFile(notesFile, data.Bytes(), 0o600)
}

// scanRoot leaves out whatever is mounted. Device numbers would not tell: an
// overlay has several.
func scanRoot() (index, error) {
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	skip := map[string]bool{buildproto.MountsDir[1:]: true}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 {
			skip[strings.TrimPrefix(unescape.Replace(fields[4]), "/")] = true
		}
	}
	return scan("/", "", skip)
}

// isTheAgents says that a file describes the running workspace and its network, and not the image.
func isTheAgents(name string) bool {
	switch name {
	case "etc/hostname", "etc/hosts", "etc/machine-id", "etc/resolv.conf", "etc/apt/apt.conf.d/90sbx-proxy":
		return true
	}
	return false
}
