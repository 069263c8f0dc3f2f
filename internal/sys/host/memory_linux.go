package host

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// InMemory reports whether dir is on a file system that a reboot empties.
func InMemory(dir string) bool {
	var st unix.Statfs_t
	return unix.Statfs(dir, &st) == nil && (st.Type == unix.TMPFS_MAGIC || st.Type == unix.RAMFS_MAGIC)
}

// Memory gives the host's RAM, and how much of it can be had without swapping.
func Memory() (total, available int64, err error) {
	fields, err := procFields("/proc/meminfo")
	if err != nil {
		return 0, 0, err
	}
	var values [2]int64
	for i, name := range []string{"MemTotal", "MemAvailable"} {
		kib, err := strconv.ParseInt(strings.TrimSuffix(fields[name], " kB"), 10, 64)
		if err != nil {
			return 0, 0, fmt.Errorf("read %s in /proc/meminfo: %w", name, err)
		}
		values[i] = kib << 10
	}
	total, available = withinCgroups("/", values[0], values[1])
	return total, available, nil
}

// procFields reads "name: value" lines up to the first empty one.
func procFields(path string) (map[string]string, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// One read is enough, and /proc/cpuinfo is slow to read to its end on a large host.
	buf := make([]byte, 8192)
	n, err := f.Read(buf)
	if err != nil {
		return nil, err
	}
	first, _, _ := strings.Cut(string(buf[:n]), "\n\n")
	fields := map[string]string{}
	for line := range strings.Lines(first) {
		name, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return fields, nil
}
