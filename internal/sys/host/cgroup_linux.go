package host

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// withinCgroups lowers the host's figures for memory to those of the control
// groups that hold this process, as a container's does.
func withinCgroups(root string, total, available int64) (int64, int64) {
	own, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup")) // without it there are none
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 || fields[1] != "" && !slices.Contains(strings.Split(fields[1], ","), "memory") {
			continue
		}
		limitFile, usageFile, prefix := "memory.max", "memory.current", ""
		if fields[1] != "" { // version 1
			limitFile, usageFile, prefix = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
		}
		for group := filepath.Clean("/" + fields[2]); ; group = filepath.Dir(group) {
			dir := filepath.Join(root, "sys/fs/cgroup", fields[1], group)
			if limit := cgroupValue(dir, limitFile, ""); limit > 0 && limit < total {
				// The kernel gives up cached files before it refuses anything.
				cached := cgroupValue(dir, "memory.stat", prefix+"inactive_file ") + cgroupValue(dir, "memory.stat", prefix+"active_file ")
				total, available = limit, min(available, max(limit-cgroupValue(dir, usageFile, "")+cached, 0))
			}
			if group == "/" {
				break
			}
		}
	}
	return total, available
}

// cgroupValue reads the number after a prefix. It gives 0 for "max", and for what is missing.
func cgroupValue(dir, file, prefix string) int64 {
	data, _ := os.ReadFile(filepath.Join(dir, file))
	for line := range strings.Lines(string(data)) {
		if text, found := strings.CutPrefix(line, prefix); found {
			value, _ := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
			return value
		}
	}
	return 0
}
