// Package timeouts scales time-outs for very slow hosts, such as a guest
// nested in an emulator.
package timeouts

import (
	"context"
	"os"
	"strconv"
	"time"
)

// Variable holds the factor, which is from 0.01 to 1000.
const Variable = "SBX_TIMEOUT_SCALE"

// Scale multiplies d by it.
func Scale(d time.Duration) time.Duration {
	factor, err := strconv.ParseFloat(os.Getenv(Variable), 64)
	if err == nil && factor >= 0.01 && factor <= 1000 {
		return time.Duration(float64(d) * factor)
	}
	return d
}

// Within is [context.WithTimeout] with a scaled time-out.
func Within(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, Scale(d))
}
