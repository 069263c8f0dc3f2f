package boot

import (
	"log"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// mountContainerStores gives container engines plain directories of the disk.
// They stack overlays of their own, whose upper layer cannot be on the root's.
func mountContainerStores() {
	for _, dir := range []string{"/var/lib/docker", "/var/lib/containerd", "/var/lib/containers"} {
		// What is there already is somebody's data, and must not be hidden.
		if entries, _ := os.ReadDir(newRoot + dir); len(entries) > 0 {
			continue
		}
		store := "/disk/" + path.Base(dir)
		err := os.MkdirAll(store, 0o711)
		if err == nil {
			err = mount{store, newRoot + dir, "", unix.MS_BIND, ""}.do()
		}
		if err != nil {
			log.Print(err)
		}
	}
}
