package sysstat

import (
	"math"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/sentry/arch"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
)

// samplePeriod is Linux's.
const samplePeriod = 5 * time.Second

// load is of the one kernel that a process has. It starts at zero after a restore.
var load struct {
	sync.Mutex
	averages [3]float64
}

// SampleLoad keeps the load averages, for ever.
func SampleLoad(k *kernel.Kernel) {
	for range time.Tick(samplePeriod) {
		running := float64(k.RunningTasks())
		load.Lock()
		for i, span := range []time.Duration{time.Minute, 5 * time.Minute, 15 * time.Minute} {
			load.averages[i] = running + (load.averages[i]-running)*math.Exp(-samplePeriod.Seconds()/span.Seconds())
		}
		load.Unlock()
	}
}

func loadAverages() [3]float64 {
	load.Lock()
	defer load.Unlock()
	return load.averages
}

// Sysinfo adds the load averages to the system call, which is where C libraries get them.
func Sysinfo(sysinfo kernel.SyscallFn) kernel.SyscallFn {
	return func(t *kernel.Task, number uintptr, args arch.SyscallArguments) (uintptr, *kernel.SyscallControl, error) {
		var info linux.Sysinfo
		_, _, err := sysinfo(t, number, args)
		if err == nil {
			_, err = info.CopyIn(t, args[0].Pointer())
		}
		if err != nil {
			return 0, nil, err
		}
		for i, average := range loadAverages() {
			info.Loads[i] = uint64(average * (1 << 16))
		}
		_, err = info.CopyOut(t, args[0].Pointer())
		return 0, nil, err
	}
}
