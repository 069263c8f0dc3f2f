package timers

import "time"

const (
	// Work is more CPU than cpuFloor and 1/cpuShare of the time that it was measured over.
	cpuFloor = 100 * time.Millisecond
	cpuShare = 20
	// emulationCost allows for how much more CPU the same small chores take on an emulated guest.
	emulationCost = 3

	// Traffic is work when it gets trafficBurst bytes ahead of trafficRate bytes a second,
	// which a poll does not, even with a TLS handshake, and a prompt for a model does.
	trafficBurst = 16 << 10
	trafficRate  = 512
	// It is also work, however little, when it goes on for streakLength with no gap over streakGap.
	streakGap    = 12 * time.Second
	streakLength = 30 * time.Second
)

// A Moment is a reading of both clocks. Awake stands still while the host is suspended, as the guest does.
type Moment struct {
	Wall  time.Time
	Awake time.Duration
}

// A Judge decides when a guest has been idle for its limit.
type Judge struct {
	limit    time.Duration
	emulated bool
	activeAt time.Time

	looked  Moment
	traffic uint64
	excess  float64 // bytes beyond trafficRate
	// The present run of traffic began at streakFrom, and was last seen at streakTo.
	streakFrom, streakTo time.Time

	cpuKnown bool
	cpuAt    Moment
	cpu      time.Duration
}

// NewJudge starts an idle period. traffic is the counter that [Judge.Observe] will be given.
func NewJudge(limit time.Duration, emulated bool, now Moment, traffic uint64) *Judge {
	return &Judge{limit: limit, emulated: emulated, activeAt: now.Wall, looked: now, traffic: traffic}
}

// ActiveAt is when the guest was last in use.
func (j *Judge) ActiveAt() time.Time { return j.activeAt }

// Touch records a use.
func (j *Judge) Touch(at time.Time) {
	if at.After(j.activeAt) {
		j.activeAt = at
	}
}

// Step is how soon Observe should next be called. Looking costs the guest nothing.
func (j *Judge) Step() time.Duration {
	if j.limit == 0 {
		return Heartbeat
	}
	return min(j.limit/4, Heartbeat)
}

// window is how often the CPU is read, which wakes the guest.
func (j *Judge) window() time.Duration { return min(j.limit/2, time.Minute) }

// Observe takes in the time and the count of bytes that the guest has exchanged with the outside.
func (j *Judge) Observe(now Moment, traffic uint64) {
	passed := now.Awake - j.looked.Awake
	switch jump := now.Wall.Sub(j.looked.Wall) - passed; {
	case jump > time.Second:
		// The host has slept. Work that was frozen with it gets the time to show itself.
		j.Touch(now.Wall.Add(2*j.window() - j.limit))
	case jump < -time.Second:
		j.activeAt, j.streakFrom, j.streakTo = j.activeAt.Add(jump), j.streakFrom.Add(jump), j.streakTo.Add(jump)
	}
	moved := traffic - j.traffic
	j.looked, j.traffic = now, traffic
	j.excess = max(j.excess-trafficRate*passed.Seconds(), 0) + float64(moved)
	if moved == 0 {
		return
	}
	if now.Wall.Sub(j.streakTo) > streakGap {
		j.streakFrom = now.Wall
	}
	j.streakTo = now.Wall
	if j.excess >= trafficBurst || now.Wall.Sub(j.streakFrom) >= streakLength || now.Wall.Sub(j.activeAt) <= streakGap {
		j.excess = 0
		j.Touch(now.Wall)
	}
}

func (j *Judge) ranOut(at time.Time) bool { return j.limit > 0 && at.Sub(j.activeAt) >= j.limit }

// WantsCPU reports whether a reading is needed: once a window, and a last one before the pause.
func (j *Judge) WantsCPU(now Moment) bool {
	return j.limit > 0 && (!j.cpuKnown || now.Awake-j.cpuAt.Awake >= j.window() || j.ranOut(now.Wall))
}

// CPU takes in the guest's total of CPU time. A reading that was not wanted is
// ignored, so that watching a guest does not change how it is judged.
func (j *Judge) CPU(now Moment, total time.Duration) {
	if !j.WantsCPU(now) {
		return
	}
	chores := cpuFloor + (now.Awake-j.cpuAt.Awake)/cpuShare
	if j.emulated {
		chores *= emulationCost
	}
	switch {
	case !j.cpuKnown && j.ranOut(now.Wall):
		// One reading says nothing, so there is a window more for a second.
		j.Touch(now.Wall.Add(j.window() - j.limit))
	case j.cpuKnown && total > j.cpu && total-j.cpu > chores:
		j.Touch(now.Wall)
	}
	j.cpuKnown, j.cpuAt, j.cpu = true, now, total
}

// NoCPU is CPU for a guest that did not answer. It may be too busy to, so that counts as work.
func (j *Judge) NoCPU(now Moment) {
	if j.WantsCPU(now) {
		j.Touch(now.Wall)
		j.cpuKnown, j.cpuAt = true, now
	}
}

// Idle reports whether the limit has run out, with a reading since then that showed no work.
func (j *Judge) Idle(now Moment) bool {
	return j.cpuKnown && j.ranOut(j.cpuAt.Wall) && j.ranOut(now.Wall)
}
