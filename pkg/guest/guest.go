// Package guest is the agent: PID 1 of every workspace, and the SSH server
// through which its supervisor runs commands, moves files and forwards ports.
package guest

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"math"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
	"sbx/internal/proto/buildproto"
	"sbx/internal/proto/filecopy"
	"sbx/internal/sys/payload"
	"sbx/pkg/guest/internal/boot"
	"sbx/pkg/guest/internal/fileops"
	"sbx/pkg/guest/internal/layer"
)

// Main runs the agent with the arguments that follow its role, and returns
// only on failure. It refuses to be anything but PID 1.
func Main(args []string) int {
	log.SetFlags(0)
	log.SetPrefix("sbx agent: ")
	if len(args) > 0 && args[0] == agentproto.ProgramCopy {
		// It must live to see its input end, and remove the file that it was writing.
		signal.Ignore(syscall.SIGHUP)
		return filecopy.Serve(args[1:], os.Stdin, os.Stdout, os.Stderr)
	}
	if len(args) == 2 && args[0] == modeService {
		return becomeService(args[1])
	}
	if err := run(args); err != nil {
		log.Print(err)
		return 1
	}
	return 0
}

type agent struct {
	// machine is nil in a container, whose clock and randomness are the host's.
	machine  *boot.Machine
	children *reaper
	defaults atomic.Pointer[defaults] // nil before the first hello
	stopping atomic.Bool
	activity activity

	background background
	watches    fileops.Watches
	services   atomic.Pointer[services] // nil without a Compose project

	helloMu sync.Mutex     // one writer of the guest's files at a time
	mounted map[int]string // paths, by the volume's index

	mu          sync.Mutex
	connections []*connection // oldest first
}

func run(args []string) error {
	if len(args) == 1 && args[0] == payload.ModeSFTP {
		return serveSFTP()
	}
	if len(args) > 0 && args[0] == buildproto.Mode {
		return layer.Main(args[1:])
	}
	// A runtime may append words of its own to the kernel command line.
	if os.Getpid() != 1 || len(args) < 2 {
		return errors.New("this role is for PID 1 of a workspace; `sbx create` makes one")
	}
	key, err := hex.DecodeString(args[1])
	if err != nil || len(key) != ed25519.PublicKeySize {
		return fmt.Errorf("%q is not an ed25519 public key in hex", args[1])
	}
	syscall.Umask(0o022)
	// Whatever the runtime left open is not for commands.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	// Commands inherit the limit. The out-of-memory killer needs no such
	// setting: it never picks PID 1, and an adjustment would be inherited too.
	_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20})

	a := &agent{children: newReaper(), mounted: map[int]string{}}
	switch args[0] {
	case payload.ModeMicroVM:
		if a.machine, err = boot.Run(); err != nil {
			return err
		}
	case payload.ModeContainer:
	default:
		return fmt.Errorf("unknown mode %q", args[0])
	}
	a.catchSignals()
	furnish()
	return a.serve(key)
}

// spawn starts a goroutine whose panic does not take the guest down.
func spawn(work func()) {
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				log.Printf("panic: %v\n%s", cause, debug.Stack())
			}
		}()
		work()
	}()
}
