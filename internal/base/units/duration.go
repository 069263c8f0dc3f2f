package units

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"sbx/internal/base/problem"
)

const (
	day = 24 * time.Hour

	// MaxDuration keeps every deadline well inside what a time can hold.
	MaxDuration = 3650 * day
)

// ParseDuration reads 90s, 1h30m, "2 hours", 7d and the like. The words for
// no limit (off, never, none, 0) give zero.
func ParseDuration(text string) (time.Duration, error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	switch rest {
	case "off", "never", "none", "0":
		return 0, nil
	}
	if _, ok := decimal(rest); ok && strings.Trim(rest, "0123456789.") == "" {
		return 0, problem.New(problem.Invalid, "the duration %q has no unit", text).Next("write %[1]ss, %[1]sm or %[1]sh", rest)
	}
	var total time.Duration
	for {
		number, after := splitNumber(rest)
		after = strings.TrimSpace(after)
		tail := strings.TrimLeftFunc(after, unicode.IsLetter)
		value, ok := decimal(number)
		factor := durationFactor(after[:len(after)-len(tail)])
		if !ok || factor == 0 {
			return 0, problem.New(problem.Invalid, "%q is not a duration", text).Next("write it like 90s, 1h30m, 7d or off")
		}
		part, ok := scale(value, int64(factor))
		if !ok || time.Duration(part) > MaxDuration-total {
			return 0, problem.New(problem.Invalid, "the duration %q is over %s", text, FormatDuration(MaxDuration)).Next("write off for no limit")
		}
		total += time.Duration(part)
		if rest = strings.TrimSpace(tail); rest == "" {
			return total, nil
		}
	}
}

func durationFactor(unit string) time.Duration {
	switch unit {
	case "ms":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return 7 * day
	}
	return 0
}

// FormatDuration writes the largest unit and the one after it, as 1h30m or 7d.
func FormatDuration(d time.Duration) string {
	steps := []time.Duration{day, time.Hour, time.Minute, time.Second}
	for i, step := range steps {
		if d < step {
			continue
		}
		text := fmt.Sprintf("%d%c", d/step, "dhms"[i])
		if i+1 < len(steps) && d%step >= steps[i+1] {
			text += fmt.Sprintf("%d%c", d%step/steps[i+1], "dhms"[i+1])
		}
		return text
	}
	if d >= time.Millisecond {
		return fmt.Sprintf("%dms", d.Milliseconds())
	}
	return "0s"
}
