package host

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A Process is the ID of one. Of a process that is gone, or hidden, every figure is zero.
type Process int

func (p Process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

// statFields gives those that follow the name, the first of which is the state. See proc_pid_stat(5).
func statFields(path string) []string {
	data, _ := os.ReadFile(path)
	if fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:])); len(fields) > 12 {
		return fields
	}
	return make([]string, 13)
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(strings.TrimSuffix(text, " kB"), 10, 64)
	return n
}

// Stopped reports whether a signal or a debugger holds it. Tracers and CPU
// limiters do that all the time for a moment, so one that seems to be is watched for a second.
func (p Process) Stopped() bool {
	for range 50 {
		if state := statFields(p.path("stat"))[0]; state != "T" && state != "t" {
			return false
		}
		time.Sleep(20 * time.Millisecond)
	}
	return true
}

// Killed reports whether the process is gone, or would be if a system call let go of it.
func (p Process) Killed() bool {
	status, err := procFields(p.path("status"))
	pending := func(field string) bool {
		signals, _ := strconv.ParseUint(status[field], 16, 64)
		return signals>>(unix.SIGKILL-1)&1 != 0
	}
	return errors.Is(err, fs.ErrNotExist) || strings.HasPrefix(status["State"], "Z") || pending("SigPnd") || pending("ShdPnd")
}

// Continue undoes a SIGSTOP.
func (p Process) Continue() {
	if p > 0 {
		_ = unix.Kill(int(p), unix.SIGCONT) // fails only if it is gone
	}
}

// Memory gives what it holds that the host cannot drop: its anonymous pages, and its files that are only in memory.
func (p Process) Memory() int64 {
	status, _ := procFields(p.path("status"))
	// Other processes may be the ones that have touched a file's pages, so its size is better than RssShmem.
	files := map[uint64]int64{}
	descriptors, _ := os.ReadDir(p.path("fd"))
	for _, fd := range descriptors {
		var st unix.Stat_t
		link := p.path("fd/" + fd.Name())
		if target, _ := os.Readlink(link); strings.HasPrefix(target, "/memfd:") && unix.Stat(link, &st) == nil {
			files[st.Ino] = st.Blocks * 512
		}
	}
	var inFiles int64
	for _, size := range files {
		inFiles += size
	}
	return (number(status["RssAnon"])+number(status["VmSwap"]))<<10 + max(inFiles, number(status["RssShmem"])<<10)
}

// Work is what a process has done so far, and what it is doing.
type Work struct {
	CPU time.Duration
	// Bytes have been read or written.
	Bytes int64
	// Runnable and InDisk say that a thread wants a processor, and that one waits for a disk.
	Runnable, InDisk bool
}

// Work reads the process's counters.
func (p Process) Work() (w Work) {
	const tick = 10 * time.Millisecond
	stat := statFields(p.path("stat"))
	w.CPU = time.Duration(number(stat[11])+number(stat[12])) * tick
	moved, _ := procFields(p.path("io"))
	// The second of each pair also counts what went through a mapping.
	w.Bytes = max(number(moved["rchar"]), number(moved["read_bytes"])) + max(number(moved["wchar"]), number(moved["write_bytes"]))
	threads, _ := filepath.Glob(p.path("task/*/stat"))
	for _, thread := range threads {
		state := statFields(thread)[0]
		w.Runnable, w.InDisk = w.Runnable || state == "R", w.InDisk || state == "D"
	}
	return w
}
