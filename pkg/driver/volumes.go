package driver

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
)

// MaxVolumes is how many volumes one guest can have.
const MaxVolumes = 4

// VolumeDir is where a disk directory has the guest's volume of that index. A
// [Machine] captures its volumes with its disk, into the same places.
func VolumeDir(disk string, index int) string {
	return filepath.Join(disk, "volume-"+strconv.Itoa(index))
}

// Volumes is the part of a [Driver] that keeps further disks. A volume is a
// directory too, in which the driver passes over files that are not its own.
type Volumes interface {
	// VolumeKind is equal for drivers that can use each other's volumes.
	VolumeKind() string

	// NewVolume makes an empty volume.
	NewVolume(ctx context.Context, dir string, bytes int64) error

	// CloneVolume is CloneDisk for a volume.
	CloneVolume(ctx context.Context, src, dst string) error

	// Salvage makes dst a volume with as much of a disk as can be read, and
	// says in which of its directories the guest's files are. No guest runs on the
	// disk. It returns [ErrOtherDriver] for a disk that is not this driver's.
	Salvage(ctx context.Context, disk, dst string) (subdir string, err error)
}

// A VolumeReleaser is a driver that keeps volumes in a form of its own.
type VolumeReleaser interface {
	// ReleaseVolume gives a volume that no guest is using the form that all drivers
	// of its kind can use. It leaves any other as it is, and a crash loses nothing.
	ReleaseVolume(ctx context.Context, dir string) error
}

// ErrOtherDriver means that a disk has none of a driver's files.
var ErrOtherDriver = errors.New("the disk is not this driver's")
