// Package image is what a template hands to a driver: a root file system in a
// form that belongs to no driver, and the forms derived from it on demand.
package image

import "context"

// An Image is a built template. All its files are immutable and live in the
// cache, so a driver links or copies the ones it goes on needing.
type Image struct {
	// ID changes whenever the contents do. It is safe as a file name.
	ID string
	// Tar is the whole root file system as one uncompressed archive.
	Tar    string
	Config Config
	// Labels are those of the OCI image or the Dockerfile.
	Labels map[string]string

	// RootDisk gives the path of the same tree as a read-only ext4 image.
	RootDisk func(context.Context) (string, error)
	// Kernel gives what a microVM boots.
	Kernel func(context.Context) (Kernel, error)
}

// Config says how commands run in an image.
type Config struct {
	User    string   `json:"user"`
	Workdir string   `json:"workdir,omitempty"` // empty means the user's home
	Env     []string `json:"env,omitempty"`     // NAME=VALUE
}

// Kernel is a guest kernel with its modules.
type Kernel struct {
	// ID changes whenever the contents do. It is safe as a file name.
	ID string
	// ELF is the uncompressed kernel, with a PVH entry point.
	ELF string
	// BootModules is a newc cpio archive, to be put in front of the agent's.
	// It holds modules/NN-NAME.ko: what is needed to mount the root and reach
	// the network, uncompressed, to be loaded in the order of the names.
	BootModules string
	// ModulesDisk is a read-only ext4 image whose root is the contents of
	// /lib/modules: one directory named after the release, indexed by depmod.
	ModulesDisk string
}
