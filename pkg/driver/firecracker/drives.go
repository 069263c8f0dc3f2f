package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"sbx/internal/base/progress"
	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/drive"
	"sbx/pkg/driver/internal/jail"
	"sbx/pkg/driver/internal/microvm"
)

func diskImage(dir string) drive.Image   { return drive.Image{Dir: dir, Raw: diskFile} }
func volumeImage(dir string) drive.Image { return drive.Image{Dir: dir, Raw: microvm.VolumeFile} }

// images lists the writable disk of a disk directory, and then its volumes.
func images(disk string, volumes int) []drive.Image {
	all := []drive.Image{diskImage(disk)}
	for i := range volumes {
		all = append(all, volumeImage(driver.VolumeDir(disk, i)))
	}
	return all
}

// driveName is the path in the jail of one of the [images].
func driveName(index int) string {
	if index == 0 {
		return diskFile
	}
	return fmt.Sprint("volume", index-1)
}

// Prepare gives the drives the form in which a capture is cheapest. That may copy them, so a caller
// that limits the time of a start calls this first. Otherwise Start does.
func (f *firecracker) Prepare(ctx context.Context, spec driver.Spec) error {
	all := images(spec.Disk, len(spec.Volumes))
	f.prepared.Store(&spec.Run)
	fuse, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return makeRaw(ctx, all)
	}
	fuse.Close()
	// A start finds out by itself that a mount is refused, but has time to copy only a small drive.
	large := slices.ContainsFunc(all, func(i drive.Image) bool { return i.LayeredBytes() > units.GiB })
	if large && errors.Is(probeFUSE(ctx), jail.ErrNoFUSE) {
		return makeRaw(ctx, all)
	}
	raw := slices.DeleteFunc(all, drive.Image.IsLayered)
	if len(raw) == 0 || durable.HasReflinks(spec.Run) || probeFUSE(ctx) != nil {
		return nil
	}
	for _, image := range raw {
		if bytes := host.Allocated(image.RawPath()); bytes > units.GiB {
			progress.Notice(ctx, "%s of %s are copied into layers, once, so that forks need not copy them", units.FormatSize(bytes), image.Raw)
		}
		// A workspace must start on a host that has no room for this.
		if err := image.MakeLayered(ctx); err != nil && ctx.Err() == nil {
			progress.Notice(ctx, "forks and snapshots will copy %s until the next start, because it could not be layered: %v", image.Raw, err)
		}
	}
	return context.Cause(ctx)
}

func probeFUSE(ctx context.Context) error {
	return jail.Probe(ctx, jail.Spec{Files: []jail.File{{Path: servedName, Access: jail.Served}}})
}

func makeRaw(ctx context.Context, all []drive.Image) error {
	for _, image := range all {
		if err := image.MakeRaw(ctx); err != nil {
			return explainDamage(err)
		}
	}
	return nil
}

func (m *machine) serveDrives() error {
	m.waiter = &drive.Waiter{Console: m.console, Killed: host.Process(m.PID()).Killed}
	if err := m.openDrives(); err != nil {
		return err
	}
	for i, d := range m.drives {
		m.unserve = append(m.unserve, m.served.Add(driveName(i), m.waiter.Wrap(d)))
	}
	return nil
}

func (m *machine) openDrives() error {
	for _, image := range m.images {
		d, err := image.Open()
		if err != nil {
			return explainDamage(err)
		}
		m.drives = append(m.drives, d)
	}
	return nil
}

// closeDrives may be repeated.
func (m *machine) closeDrives() {
	for _, remove := range m.unserve {
		remove()
	}
	for _, d := range m.drives {
		d.Close()
	}
	m.unserve, m.drives = nil, nil
}

func (m *machine) eachDrive(do func(drive.Drive) error) (err error) {
	for _, d := range m.drives {
		err = errors.Join(err, do(d))
	}
	return err
}

// captureDrives makes the disk directory dst. freeze leaves the guest frozen, unless it fails.
func (m *machine) captureDrives(ctx context.Context, dst string, freeze func() error) (err error) {
	m.sweeper.Stop()
	defer m.sweeper.Start()
	if err := shareImages(m.images[0].Dir, dst); err != nil {
		return err
	}
	var captures []drive.Capture
	for i, image := range images(dst, len(m.drives)-1) {
		var c drive.Capture
		if err = os.MkdirAll(image.Dir, 0o700); err == nil {
			c, err = m.drives[i].BeginCapture(image.Dir)
		}
		if err != nil {
			break
		}
		captures = append(captures, c)
	}
	if err == nil {
		err = freeze()
		for i := 0; err == nil && i < len(captures); i++ {
			err = captures[i].Freeze()
		}
		err = m.thaw(ctx, err)
	}
	for _, c := range captures {
		err = errors.Join(err, c.Finish())
	}
	return err
}

var _ driver.Halter = (*machine)(nil)

// Halt gives the host back the space that the guest has freed.
func (m *machine) Halt(ctx context.Context) error {
	return m.use(func() error {
		m.sweeper.Stop()
		if err := m.api.Pause(ctx); err != nil {
			return err
		}
		return m.tidyDrives(ctx)
	})
}

func (m *machine) tidyDrives(ctx context.Context) error {
	return m.eachDrive(func(d drive.Drive) error {
		if err := drive.Trim(ctx, d); err != nil {
			fmt.Fprintln(m.console, "sbx: a disk's free space stays in use on the host:", err)
		}
		if err := d.Settle(); err != nil {
			return err
		}
		return d.Reclaim(ctx)
	})
}
