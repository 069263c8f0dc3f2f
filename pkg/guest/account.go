package guest

import (
	"cmp"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"sbx/internal/base/problem"
)

// An account is a user of the guest. The package os/user will not do: built
// with cgo, it would load the image's libraries into the agent.
type account struct {
	name, home, shell string
	uid, gid          uint32
	groups            []uint32
}

// lookupAccount reads the files afresh, as users come and go.
func lookupAccount(spec string) (*account, error) {
	passwd, _ := readFile("/etc/passwd")
	group, _ := readFile("/etc/group")
	return findAccount(spec, string(passwd), string(group))
}

// findAccount takes USER or USER:GROUP, by name or number, as an image's
// configuration has it. A number needs no entry, and neither does root.
func findAccount(spec, passwd, group string) (*account, error) {
	userName, groupName, _ := strings.Cut(spec, ":")
	userName = cmp.Or(userName, "0")
	u := &account{name: userName, home: "/"}
	if entry := findEntry(passwd, userName, 7); entry != nil {
		gid, ok := parseID(entry[3])
		// With a group given, the way in to mend root's own line stays open.
		if !ok && groupName == "" {
			return nil, problem.New(problem.Invalid, "the workspace's /etc/passwd gives user %q the group %q, which is not a number", userName, entry[3]).
				Next("correct that line as root, with `sbx exec NAME --user 0:0`")
		}
		u.name, u.gid, u.home, u.shell = entry[0], gid, cmp.Or(entry[5], "/"), entry[6]
		u.uid, _ = parseID(entry[2])
	} else if userName == "root" || userName == "0" {
		u.name = "root"
	} else if uid, ok := parseID(userName); ok {
		u.uid = uid
	} else {
		return nil, problem.New(problem.NotFound, "the workspace has no user %q", userName).Next("give --user a name from the workspace's /etc/passwd, or a number")
	}
	// Images often run as a service account, and people still need a shell.
	if base := path.Base(u.shell); u.shell == "" || base == "nologin" || base == "false" {
		u.shell = "/bin/sh"
	}

	if groupName != "" {
		if entry := findEntry(group, groupName, 4); entry != nil {
			groupName = entry[2]
		}
		gid, ok := parseID(groupName)
		if !ok {
			return nil, problem.New(problem.NotFound, "the workspace has no group %q", groupName).Next("after the colon of --user, write a name from the workspace's /etc/group, or a number")
		}
		u.gid = gid
	}
	u.groups = []uint32{u.gid}
	for line := range strings.Lines(group) {
		if !strings.Contains(line, u.name) {
			continue
		}
		if entry := splitEntry(line, 4); entry != nil && slices.Contains(strings.Split(entry[3], ","), u.name) {
			if gid, _ := parseID(entry[2]); !slices.Contains(u.groups, gid) {
				u.groups = append(u.groups, gid)
			}
		}
	}
	return u, nil
}

// findEntry looks for a name or an ID in the text of passwd or group.
func findEntry(file, key string, fields int) []string {
	for line := range strings.Lines(file) {
		if !strings.Contains(line, key) {
			continue
		}
		if entry := splitEntry(line, fields); entry != nil && (entry[0] == key || entry[2] == key) {
			return entry
		}
	}
	return nil
}

// splitEntry is nil unless the line is whole and its third field is an ID.
func splitEntry(line string, fields int) []string {
	entry := strings.Split(strings.TrimSpace(line), ":")
	if len(entry) < fields || strings.HasPrefix(entry[0], "#") {
		return nil
	}
	if _, ok := parseID(entry[2]); !ok {
		return nil
	}
	return entry
}

// parseID refuses the highest number, which to the kernel means "unchanged".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != unchangedID
}

// do runs work with the user's rights. Credentials belong to a thread, so work
// must not hand its system calls to another goroutine.
func (u *account) do(work func() error) error {
	runtime.LockOSThread()
	defer func() {
		// A thread that stays locked ends with its goroutine.
		if setThreadUser(0) == nil && setThreadGroups(0, []uint32{0}) == nil {
			runtime.UnlockOSThread()
		}
	}()
	err := setThreadGroups(u.gid, u.groups)
	if err == nil {
		err = setThreadUser(u.uid)
	}
	if err != nil {
		return fmt.Errorf("become %s: %w", u.name, err)
	}
	return work()
}

const unchangedID = 1<<32 - 1

// The package syscall would change every thread, hence the raw calls.
func setThreadUser(uid uint32) error {
	if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, unchangedID, uintptr(uid), unchangedID); errno != 0 {
		return errno
	}
	return nil
}

func setThreadGroups(gid uint32, groups []uint32) error {
	_, _, errno := syscall.RawSyscall(syscall.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0])), 0)
	if errno == 0 {
		_, _, errno = syscall.RawSyscall(syscall.SYS_SETRESGID, unchangedID, uintptr(gid), unchangedID)
	}
	if errno != 0 {
		return errno
	}
	return nil
}
