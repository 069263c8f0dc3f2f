// Command sbx creates, forks, snapshots and resumes persistent sandboxes.
// The same binary is also the daemon, each workspace's supervisor, gVisor's kernel and each guest's agent.
package main

import (
	"os"

	_ "sbx/cmd/sbx/internal/firstgc"
)

func main() {
	runAsSubprocess()
	os.Exit(newApp().run(os.Args[1:]))
}
