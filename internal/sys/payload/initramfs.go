package payload

import (
	"bufio"
	"fmt"
	"io"
	"syscall"
)

// Initramfs writes the payload as a newc cpio archive. The kernel accepts it
// after another archive whose length is a multiple of four.
func Initramfs(w io.Writer) error {
	archive := cpio{w: bufio.NewWriterSize(w, 1<<20)}
	dir := Dir[1:]
	for _, name := range []string{"dev", "proc", "proc/sys", "proc/sys/vm", dir, dir + "/" + libraryDir} {
		archive.header(name, syscall.S_IFDIR|0o755, 0, 0, 0)
	}
	// Go's runtime insists on standard streams, or else on /dev/null.
	archive.header("dev/console", syscall.S_IFCHR|0o600, 0, 5, 1)
	archive.header("dev/null", syscall.S_IFCHR|0o666, 0, 1, 3)
	// A package of gVisor's kernel panics at initialisation without this file,
	// before the agent can mount /proc.
	archive.header("proc/sys/vm/mmap_min_addr", syscall.S_IFREG|0o444, 4, 0, 0)
	_, _ = archive.w.WriteString("4096")
	err := eachFile(func(name string, size int64, content io.Reader) error {
		archive.header(dir+"/"+name, syscall.S_IFREG|0o755, size, 0, 0)
		_, err := io.CopyN(archive.w, content, size)
		archive.pad(size)
		return err
	})
	if err != nil {
		return err
	}
	archive.header("TRAILER!!!", 0, 0, 0, 0)
	return archive.w.Flush()
}

// cpio leaves write errors to the Flush of its writer.
type cpio struct {
	w     *bufio.Writer
	inode int
}

func (c *cpio) header(name string, mode int, size int64, major, minor int) {
	c.inode++
	// The fields: inode, mode, owner, group, links, mtime, size, the holding
	// device's numbers, a device node's numbers, the name's length, checksum.
	n, _ := fmt.Fprintf(c.w, "070701%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%08x%s\x00",
		c.inode, mode, 0, 0, 1, 0, size, 0, 0, major, minor, len(name)+1, 0, name)
	c.pad(int64(n))
}

func (c *cpio) pad(written int64) { _, _ = c.w.Write(make([]byte, -written&3)) }
