package stored

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// Process is what an image says of the program that a container of it runs. Only a Compose service heeds it.
type Process struct {
	Entrypoint  []string     `json:"entrypoint,omitempty"`
	Cmd         []string     `json:"cmd,omitempty"`
	StopSignal  string       `json:"stop_signal,omitempty"`
	HealthCheck *HealthCheck `json:"health_check,omitempty"`
	// Exposed are TCP ports, in order.
	Exposed []uint16 `json:"exposed,omitempty"`
}

// A HealthCheck is as Docker records it, with zero for what is not set.
type HealthCheck struct {
	Test          []string      `json:"test,omitempty"`
	Interval      time.Duration `json:"interval_ns,omitempty"`
	Timeout       time.Duration `json:"timeout_ns,omitempty"`
	StartPeriod   time.Duration `json:"start_period_ns,omitempty"`
	StartInterval time.Duration `json:"start_interval_ns,omitempty"`
	Retries       int           `json:"retries,omitempty"`
}

// Expose takes PORT or PORT/tcp, and passes over ranges and other protocols.
func (p *Process) Expose(text string) {
	port, err := strconv.ParseUint(strings.TrimSuffix(strings.ToLower(text), "/tcp"), 10, 16)
	if at, known := slices.BinarySearch(p.Exposed, uint16(port)); err == nil && !known {
		p.Exposed = slices.Insert(slices.Clone(p.Exposed), at, uint16(port))
	}
}
