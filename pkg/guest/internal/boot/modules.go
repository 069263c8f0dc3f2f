package boot

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// LoadModules does the work of modprobe, which an image may lack. A module that is built in is not listed.
func (*Machine) LoadModules(names ...string) error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	dir := path.Join("/lib/modules", unix.ByteSliceToString(system.Release[:]))
	index, err := os.ReadFile(path.Join(dir, "modules.dep"))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(index)) {
		// A line has a module and then all that it needs, in the reverse of an order that loads.
		chain := strings.Fields(strings.Replace(line, ":", " ", 1))
		if len(chain) == 0 || !slices.Contains(names, strings.TrimSuffix(path.Base(chain[0]), ".ko")) {
			continue
		}
		for _, file := range slices.Backward(chain) {
			if err := loadModule(path.Join(dir, file)); err != nil {
				return err
			}
		}
	}
	return nil
}

func loadModule(file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.FinitModule(int(f.Fd()), "", 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("load %s: %w", file, err)
	}
	return nil
}
