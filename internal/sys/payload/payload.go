// Package payload carries the running binary into a guest, where it becomes
// the agent. It needs nothing of the guest's image, not even a C library.
package payload

import (
	"crypto/ed25519"
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	// Role is the first argument that makes the binary the agent.
	Role = "__guest"

	// Dir is where a guest sees the payload.
	Dir = "/.sbx"

	// The second argument says what the agent is to do.
	ModeMicroVM   = "microvm"
	ModeContainer = "container"
	ModeSFTP      = "sftp"

	self        = "/proc/self/exe"
	programName = "sbx"
	loaderName  = "sbx-agent" // what ps shows as the name of PID 1
	libraryDir  = "lib"
)

// MaxRunBytes is how much a guest copies into memory of the files that its image has in /run.
const MaxRunBytes = 16 << 20

// VolumeDir is where the agent finds a volume, to mount it at its path.
func VolumeDir(index int) string { return "/run/sbx-volume-" + strconv.Itoa(index) }

func argv(dynamic bool, args ...string) []string {
	var front []string
	if dynamic {
		front = []string{Dir + "/" + loaderName, "--library-path", Dir + "/" + libraryDir}
	}
	return append(append(front, Dir+"/"+programName, Role), args...)
}

// Reexec is the command line with which the agent runs the payload again.
func Reexec(mode string) []string {
	_, err := os.Stat(Dir + "/" + loaderName)
	return argv(err == nil, mode)
}

func agentArgv(mode string, key []byte) ([]string, error) {
	if len(key) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("the agent key has %d bytes, not %d", len(key), ed25519.PublicKeySize)
	}
	loader, err := loaderOf(self)
	if err != nil {
		return nil, err
	}
	return argv(loader != "", mode, hex.EncodeToString(key)), nil
}

// KernelArgs is the tail of the kernel command line that starts the agent
// from [Initramfs], trusting the given ed25519 public key.
func KernelArgs(key []byte) (string, error) {
	args, err := agentArgv(ModeMicroVM, key)
	if err != nil {
		return "", err
	}
	return "rdinit=" + args[0] + " -- " + strings.Join(args[1:], " "), nil
}

// ContainerArgv starts the agent in a container that has the result of
// [WriteDir] mounted at [Dir].
func ContainerArgv(key []byte) ([]string, error) { return agentArgv(ModeContainer, key) }

// WriteDir writes the payload into dir, readable by every user of a guest.
// The caller publishes the directory.
func WriteDir(dir string) error {
	for _, d := range []string{dir, filepath.Join(dir, libraryDir)} {
		if err := os.MkdirAll(d, 0o755); err != nil {
			return err
		}
		if err := os.Chmod(d, 0o755); err != nil {
			return err
		}
	}
	return eachFile(func(name string, _ int64, content io.Reader) error {
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
		if err != nil {
			return err
		}
		defer f.Close()
		if _, err := io.Copy(f, content); err != nil {
			return err
		}
		if err := f.Chmod(0o755); err != nil {
			return err
		}
		return f.Close()
	})
}

// ID identifies this build, and is safe as a file name.
func ID() (string, error) {
	program, err := elf.Open(self)
	if err != nil {
		return "", fmt.Errorf("read the sbx binary: %w", err)
	}
	defer program.Close()
	var identity []byte
	if note := program.Section(".note.go.buildid"); note != nil {
		if identity, err = note.Data(); err != nil {
			return "", fmt.Errorf("read the sbx binary: %w", err)
		}
	}
	// A real build ID is four hashes. Packagers blank it or put a word there.
	if len(identity) < 64 {
		info, err := os.Stat(self)
		if err != nil {
			return "", err
		}
		path, _ := os.Readlink(self)
		identity = fmt.Append(nil, path, info.Size(), info.ModTime().UnixNano())
	}
	sum := sha256.Sum256(identity)
	return hex.EncodeToString(sum[:8]), nil
}
