package sentry

import (
	"math"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"sbx/pkg/driver/internal/store"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/pkg/sentry/kernel"
	"gvisor.dev/gvisor/pkg/sentry/mm"
)

const (
	// fastestGrowth, in bytes a millisecond, says how soon a guest could reach its limit.
	fastestGrowth = 1 << 20
	// killTimeout is how long the memory of a killed process may take to be freed.
	killTimeout = 3 * time.Second
	// processBytes is charged for what each guest process takes of the host's kernel.
	processBytes = 512 << 10
)

// startCollecting turns the garbage collector on once the first command is
// likely to be over, in the other forks of a batch too. Collecting took a
// seventh of the time of a restore.
func startCollecting() {
	time.Sleep(3 * time.Second)
	debug.SetGCPercent(100)
	debug.SetMemoryLimit(math.MaxInt64)
	debug.FreeOSMemory()
}

// limitMemory is the guest's out-of-memory killer. gVisor has none, and the
// host's would end the whole workspace for the sake of one process.
func (s *sandbox) limitMemory() {
	limit := s.config.MemoryBytes
	var killed time.Time
	for {
		usage, _ := s.kernel.MemoryFile().TotalUsage() // An fstat of its own file.
		room := limit - int64(usage)
		switch {
		case room >= 0:
			killed = time.Time{}
		case time.Since(killed) < killTimeout && -room < limit/4:
		case s.killLargest(limit):
			killed = time.Now()
			time.Sleep(100 * time.Millisecond)
			usage, _ = s.kernel.MemoryFile().TotalUsage()
		}
		if total := int64(usage) + s.overhead(); total > s.config.SandboxBytes {
			log.Warningf("out of memory: the sandbox holds %d MiB, so the workspace stops", total>>20)
			_ = s.eachDisk((*store.Store).Sync) // Nothing is lost without it unless the host fails too.
			os.Exit(1)
		}
		time.Sleep(min(max(20*time.Millisecond, time.Duration(room/fastestGrowth)*time.Millisecond), time.Second))
	}
}

// overhead is the memory that a guest makes its kernel and the host's take.
func (s *sandbox) overhead() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	processes := len(s.kernel.RootPIDNamespace().ThreadGroups())
	return int64(samples[0].Value.Uint64()-samples[1].Value.Uint64()) + int64(processes)*processBytes
}

// killLargest chooses as Linux does, and spares the agent.
func (s *sandbox) killLargest(limit int64) bool {
	k := s.kernel
	var victim *kernel.Task
	var worst int64
	for _, t := range k.RootPIDNamespace().Tasks() {
		var memory *mm.MemoryManager
		t.WithMuLocked(func(t *kernel.Task) { memory = t.MemoryManager() })
		if memory == nil || t.ThreadGroup() == k.GlobalInit() {
			continue
		}
		score := int64(memory.ResidentSetSize()) + int64(t.OOMScoreAdj())*limit/1000
		if victim == nil || score > worst {
			victim, worst = t, score
		}
	}
	if victim == nil {
		return false
	}
	log.Warningf("out of memory: killed process %d (%q)", victim.ThreadGroup().ID(), victim.Name())
	_ = k.SendExternalSignalThreadGroup(victim.ThreadGroup(), &linux.SignalInfo{Signo: int32(linux.SIGKILL)}) // It may have ended by itself.
	return true
}
