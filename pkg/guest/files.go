package guest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"syscall"

	"sbx/pkg/guest/internal/layer"
)

// maxSystemFile bounds what the agent reads of a file that the guest controls.
const maxSystemFile = 16 << 20

// readFile is not held up by a FIFO or a device in the file's place.
func readFile(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSystemFile {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, maxSystemFile>>20)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}

// updateFile gives path the content, unless it has it already. A symbolic link
// is replaced: images often link resolv.conf to a service that is not running.
func updateFile(path string, data []byte, mode fs.FileMode) error {
	if old, err := readFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	// Overwriting one block is cheap, and works on a full disk and on a file
	// that is a mount point.
	const block = 4096
	info, err := os.Lstat(path)
	if err == nil && info.Mode() == mode && info.Size() <= block && len(data) <= block {
		err = overwrite(path, data)
	} else {
		err = replace(path, data, mode)
	}
	if err != nil {
		var errno syscall.Errno
		if errors.As(err, &errno) {
			err = errno
		}
		return fmt.Errorf("write %s in the workspace: %w", path, err)
	}
	return nil
}

func overwrite(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.Truncate(int64(len(data)))
}

func replace(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".sbx-")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(mode), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

const (
	// pathVariable carries a command's PATH past /etc/profile, which resets it.
	pathVariable  = "SBX_PATH"
	profileScript = "# Written by sbx: /etc/profile has just reset the workspace's PATH.\n" +
		"export PATH=\"${" + pathVariable + ":-$PATH}\"\n" + promptScript

	// promptScript is quoted for eval because other shells read the file too.
	promptScript = `# A session goes on in each fork, but bash looks up the host's name only once.
if [ -n "${BASH_VERSION-}" ] && [ -n "${` + sessionVariable + `-}" ]; then
	eval '__sbx_hostname() {
		local status=$?
		read -r HOSTNAME 2>/dev/null </proc/sys/kernel/hostname
		shopt -q promptvars && PS1=${PS1//\\[hH]/\$\{HOSTNAME\}}
		return $status
	}'
	# By way of a variable, since a shell that inherits PROMPT_COMMAND lacks the function.
	__sbx_prompt=__sbx_hostname
	PROMPT_COMMAND="\${__sbx_prompt-}${PROMPT_COMMAND:+; $PROMPT_COMMAND}"
fi
`

	haltScript = "#!/bin/sh\n# Written by sbx: PID 1 stops the workspace cleanly.\nkill -s TERM 1\n"
)

// furnish adds what an image made for containers lacks as a machine.
func furnish() {
	var err error
	if os.Mkdir("/tmp", 0o777) == nil {
		err = os.Chmod("/tmp", 0o777|fs.ModeSticky)
	}
	err = errors.Join(err, layer.FillRun())
	// gVisor gives the directory the mode that is meant for the terminals in it.
	_ = os.Chmod("/dev/pts", 0o755)
	if exists("/bin/sh") {
		err = errors.Join(err, updateFile("/etc/profile.d/00-sbx.sh", []byte(profileScript), 0o644))
		for _, name := range []string{"reboot", "poweroff", "halt"} {
			if path := "/usr/local/sbin/" + name; !exists("/sbin/"+name) && !exists(path) {
				err = errors.Join(err, updateFile(path, []byte(haltScript), 0o755))
			}
		}
	}
	if err != nil {
		log.Print(err)
	}
}
