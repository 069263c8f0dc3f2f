package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"

	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/pkg/driver"
	"sbx/pkg/driver/firecracker/internal/drive"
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

// serveDrives gives the drives the form in which a capture is cheapest, and serves them.
func (m *machine) serveDrives(ctx context.Context) error {
	m.reflinks = durable.HasReflinks(m.outbox)
	for i := 0; i < len(m.images) && !m.reflinks; i++ {
		// A workspace must start on a host that has no room for this.
		if err := m.images[i].MakeLayered(ctx); err != nil && ctx.Err() == nil {
			progress.Notice(ctx, "forks and snapshots will copy %s until the next start, because it could not be layered: %v", m.images[i].Raw, err)
		}
	}
	if err := m.openDrives(); err != nil {
		return err
	}
	for i, d := range m.drives {
		m.unserve = append(m.unserve, m.served.Add(driveName(i), drive.Waiting(d, m.ending.Done(), m.console)))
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
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sweeper.Stop()
	if err := m.api.Pause(ctx); err != nil {
		return err
	}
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
