// Command sbx creates, forks, snapshots and resumes persistent sandboxes.
// The same binary is also the daemon, each workspace's supervisor, gVisor's kernel and each guest's agent.
package main

import (
	"os"

	"sbx/internal/payload"
	"sbx/internal/supervisor"
	"sbx/pkg/driver/firecracker"
	"sbx/pkg/driver/gvisor"
	"sbx/pkg/guest"
)

func main() {
	gvisor.Main()
	if len(os.Args) > 1 {
		switch os.Args[1] {
		case payload.Role:
			os.Exit(guest.Main(os.Args[2:]))
		case firecracker.Role:
			os.Exit(firecracker.Main(os.Args[2:]))
		case supervisor.Role:
			os.Exit(supervisor.Main())
		}
	}
	os.Exit(newApp().run(os.Args[1:]))
}
