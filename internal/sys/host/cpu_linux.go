package host

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// CPU describes the host's first processor.
type CPU struct {
	// Fingerprint differs between processors that a running guest could tell apart.
	Fingerprint string
	// Virtualization says that the processor offers VT-x or AMD-V.
	Virtualization bool
	// CounterKHz is the rate of the x86 time stamp counter, or 0 if unknown.
	CounterKHz int
}

// ReadCPU reads /proc/cpuinfo.
func ReadCPU() (CPU, error) {
	fields, err := procFields("/proc/cpuinfo")
	if err != nil {
		return CPU{}, err
	}
	// The flags are left out: kernel and microcode updates add some, and that
	// must not cost every paused workspace its memory.
	model := sha256.New()
	for _, name := range []string{"vendor_id", "cpu family", "model", "model name", "CPU implementer", "CPU part"} {
		fmt.Fprintln(model, fields[name])
	}
	flags := strings.Fields(fields["flags"])
	// x86 Linux derives BogoMIPS from the counter: twice its rate in MHz.
	bogomips, _ := strconv.ParseFloat(fields["bogomips"], 64)
	return CPU{
		Fingerprint:    fmt.Sprintf("%x", model.Sum(nil)[:6]),
		Virtualization: slices.Contains(flags, "vmx") || slices.Contains(flags, "svm"),
		CounterKHz:     int(bogomips * 500),
	}, nil
}
