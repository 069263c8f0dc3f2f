package drivers

import (
	"os"
	"path/filepath"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/sys/durable"
)

const failureFormat = 1

// A failure says that a driver which passes its probe cannot run a guest, as where KVM opens and does not work.
// It holds until the host is restarted or the runtime is replaced.
type failure struct {
	HostBoot string `json:"host_boot"`
	Runtime  string `json:"runtime"`
	Cause    string `json:"cause"`
}

func hostBoot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, only a success ends the failure.
	return strings.TrimSpace(string(id))
}

// NeedsKVM reports whether the driver's guests can fail for a reason that its probe cannot see.
func (c Choice) NeedsKVM() bool { return c.Runtime.Isolation == "microvm" }

// NoteFailure has [Auto] pass over the driver. cause is why the default template did not boot on it.
func (c Choice) NoteFailure(cause error) error {
	if err := os.MkdirAll(filepath.Dir(c.failure), 0o700); err != nil {
		return err
	}
	return durable.WriteRecord(c.failure, failureFormat, failure{hostBoot(), c.Runtime.Version, cause.Error()})
}

// NoteSuccess undoes NoteFailure.
func (c Choice) NoteSuccess() { _ = os.Remove(c.failure) } // There is rarely one to remove.

// KnownFailure gives what NoteFailure was told, if that still holds.
func (c Choice) KnownFailure() error {
	var f failure
	if !c.NeedsKVM() || durable.ReadRecord(c.failure, failureFormat, &f) != nil || f.HostBoot != hostBoot() || f.Runtime != c.Runtime.Version {
		return nil
	}
	return problem.New(problem.Unavailable, "KVM opens, but a guest of %s did not start (%s)", c.Name, f.Cause).
		Next("in a virtual machine, check that it has nested virtualization; `sbx doctor --boot` tries again")
}
