// Package firstgc puts off the first garbage collection of each sbx process. The libraries allocate
// more as they initialise than the 4 MB at which Go would begin one, and it would take a quarter of the start.
//
// Go initialises packages in the order of their paths, as far as their imports allow. This one must
// not import net, so that it comes before the libraries, which do.
package firstgc

import (
	"os"
	"runtime"
	"runtime/debug"
)

// percent also scales the smallest heap that is collected, to 10 MB.
const percent = 250

func init() {
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(percent)
	runtime.AddCleanup(new(*int), func(usual int) {
		if chosen := debug.SetGCPercent(usual); chosen != percent {
			debug.SetGCPercent(chosen)
		}
	}, usual)
}
