package layer

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"sbx/internal/sys/payload"
)

// FillRun copies what the image has in /run to the memory that is mounted over it. Images
// keep the directories for their servers' sockets there, and no init makes those again.
func FillRun() error {
	// A mount of the root alone shows what the other mounts cover.
	const view = "/dev/.sbx-root"
	if err := os.Mkdir(view, 0o700); err != nil {
		return err
	}
	defer os.Remove(view)
	if err := unix.Mount("/", view, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	defer unix.Unmount(view, unix.MNT_DETACH) //nolint:errcheck // it is only in the way
	files, err := scan(view, "run", nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var size int64
	for _, s := range files {
		size += s.Size
	}
	maps.DeleteFunc(files, func(name string, s status) bool {
		return name == "run/lock" || strings.HasPrefix(name, "run/sbx") || size > payload.MaxRunBytes && s.is(unix.S_IFREG)
	})
	if len(files) == 0 {
		return nil
	}
	var layer bytes.Buffer
	if err := pack(&layer, view, nil, files); err != nil {
		return err
	}
	return apply("/", &layer)
}
