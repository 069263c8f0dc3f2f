// Command inmate reports what a jail lets it do, and then sends back the frames of its tap.
package main

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	check(fs.WalkDir(os.DirFS("/"), ".", func(path string, _ fs.DirEntry, err error) error {
		fmt.Print(path, " ")
		return err
	}))
	fmt.Println()
	fmt.Println("write shared:", os.WriteFile("/shared", []byte("inmate"), 0))
	fmt.Println("write own:", os.WriteFile("/own", []byte("inmate"), 0))
	fmt.Println("unmount:", unix.Unmount("/shared", 0))
	var caps [2]unix.CapUserData
	check(unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]))
	fmt.Println("pid", os.Getpid(), "capabilities", caps, "environment", os.Environ())
	check(os.Symlink(os.Args[1], "/link.sock"))

	tap, err := unix.Open("/dev/net/tun", unix.O_RDWR, 0)
	check(err)
	request, err := unix.NewIfreq("guest")
	check(err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	check(unix.IoctlIfreq(tap, unix.TUNSETIFF, request))
	fmt.Println("ready")
	for frame := make([]byte, 1<<17); ; {
		if n, err := unix.Read(tap, frame); err == nil {
			_, err = unix.Write(tap, frame[:n])
			check(err)
		}
	}
}
