package gvisor

import (
	"testing"

	"sbx/pkg/driver"
)

func TestAnOverlayOnTheDisk(t *testing.T) {
	b, g := newBench(t, driver.Shape{CPUs: 1, MemoryBytes: 512 << 20, DiskBytes: 32 << 20})
	// Docker names its layers by links, and relative to the working directory if there are many.
	const mount = "sudo mount -t overlay -o index=off,lowerdir=link:bottom,upperdir=upper,workdir=work overlay merged"
	g.Sh(`mkdir -p bottom/dir bottom/moved bottom/full lower upper work merged; ln -s lower link
		for name in gone edited renamed dir/old moved/in full/a full/b; do echo $name >bottom/$name; done; printf 0 >lower/counter`)
	g.Capture()
	g.Sh(mount + `; cd merged; rm -r gone dir; mkdir dir; echo more >>edited; mv renamed dir/new; mv moved there; echo >>full/a`)
	const list, merged = "cd merged; find . -type f | sort | xargs; cat edited", "./counter ./dir/new ./edited ./full/a ./full/b ./there/in\nedited\nmore"
	g.Expect(list, merged)
	g.Expect("stat -c '%F %t:%T' upper/gone; cat bottom/edited", "character special file 0:0\nedited")

	g.Expect("cp /bin/echo merged/program; merged/program runs; rm merged/program", "runs")

	t.Log("as a file system like any other")
	g.Sh("mkdir merged/tmp; TMPDIR=$PWD/merged/tmp " + inGuest(t, "'TestOrdinaryFileSystem/(holes|mappings|mprotect|listing|races)'"))

	t.Log("a mapping through its copy-up, a snapshot and a restore")
	g.Sh("cd merged; mkfifo ask tell; " + inGuest(t, "TestHoldAMapping") + " >../log 2>&1 &")
	const count = "echo >merged/ask; cat merged/tell"
	g.Expect(count, "011")
	snapshot := g.Capture()
	g.Expect(count, "022")
	b.Start(t, b.Clone(t, snapshot)).Expect(count+"; cat lower/counter; "+list, "0220"+merged)
	b.Start(t, b.CloneDisk(t, snapshot)).Expect(mount+"; cat merged/counter; "+list, "1"+merged)

	t.Log("in a user namespace, with the marks in user attributes")
	g.Expect(`mkdir upper2 merged2; unshare -Urm sh -ec 'for round in 1 2; do
		mount -t overlay -o userxattr,lowerdir=bottom,upperdir=upper2,workdir=work overlay merged2
		ls merged2/dir; rm -r merged2/dir; mkdir merged2/dir; umount merged2; done'`, "old")

	t.Log("on a full disk")
	g.Expect(`cat /dev/zero >filler 2>/dev/null || true; i=0; while touch filler$i 2>/dev/null; do i=$((i+1)); done
		cd merged; mv full/a full/a-much-longer-name-than-before; rm full/b; ls full`, "a-much-longer-name-than-before")
}
