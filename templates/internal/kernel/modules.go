package kernel

import (
	"bytes"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
)

// bootArchive packs the wanted modules of a release's directory, and all that
// they need, as a newc cpio archive whose names give the order of loading.
func bootArchive(release fs.FS, wanted []string) ([]byte, error) {
	dep, err := fs.ReadFile(release, "modules.dep")
	if err != nil {
		return nil, err
	}
	builtin, err := fs.ReadFile(release, "modules.builtin")
	if err != nil {
		return nil, err
	}
	files, err := loadOrder(string(dep), string(builtin), wanted)
	if err != nil {
		return nil, err
	}
	var archive cpio
	archive.add("modules", syscall.S_IFDIR|0o755, nil)
	for i, file := range files {
		data, err := fs.ReadFile(release, file)
		if err != nil {
			return nil, err
		}
		archive.add(fmt.Sprintf("modules/%02d-%s.ko", i, moduleName(file)), syscall.S_IFREG|0o644, data)
	}
	archive.add("TRAILER!!!", 0, nil)
	return archive.Bytes(), nil
}

// loadOrder lists the files of the wanted modules, each after those it needs.
// A module that is built in has no file.
func loadOrder(dep, builtin string, wanted []string) ([]string, error) {
	// A line of modules.dep has a module and then all that it needs, directly or
	// not, in the reverse of an order that loads.
	chains := map[string][]string{}
	for line := range strings.Lines(dep) {
		if chain := strings.Fields(strings.Replace(line, ":", " ", 1)); len(chain) > 0 {
			chains[moduleName(chain[0])] = chain
		}
	}
	for file := range strings.FieldsSeq(builtin) {
		chains[moduleName(file)] = nil
	}
	var order []string
	for _, name := range wanted {
		chain, ok := chains[name]
		if !ok {
			return nil, fmt.Errorf("the kernel has no module %s", name)
		}
		for _, file := range slices.Backward(chain) {
			if !slices.Contains(order, file) {
				order = append(order, file)
			}
		}
	}
	return order, nil
}

func moduleName(file string) string {
	return strings.ReplaceAll(strings.TrimSuffix(path.Base(file), ".ko"), "-", "_")
}

// cpio writes the newc format, with every entry owned by root.
type cpio struct {
	bytes.Buffer
	inode int
}

func (c *cpio) add(name string, mode int, data []byte) {
	c.inode++
	c.WriteString("070701")
	for _, field := range []int{c.inode, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), data} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
