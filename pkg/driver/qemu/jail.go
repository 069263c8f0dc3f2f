package qemu

import (
	"context"
	"debug/elf"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/sys/child"
	"sbx/internal/sys/confine"
	"sbx/pkg/driver/internal/jail"
)

// systemPaths have the libraries and the firmware of a QEMU from a package manager.
var systemPaths = []string{"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew"}

// jailFor gives a jail in which the program at path can run, and which has nothing of the user's.
func jailFor(path string, kvm bool) (jail.Spec, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return jail.Spec{}, err
	}
	// QEMU needs none of the user's secrets, and its errors are matched in English.
	spec := jail.Spec{Args: []string{path}, Env: []string{"LC_ALL=C"}}
	allow := func(source string, access jail.Access) {
		covered := slices.ContainsFunc(spec.Files, func(f jail.File) bool { return strings.HasPrefix(source+"/", f.Source+"/") })
		if _, err := os.Stat(source); err == nil && !covered {
			spec.Files = append(spec.Files, jail.File{Source: source, Path: source, Access: access})
		}
	}
	// One that was installed under another prefix, which may be a home directory, gets only its own part of that.
	prefix := filepath.Dir(filepath.Dir(path))
	for _, source := range append(slices.Clip(systemPaths), path, filepath.Join(prefix, "lib"), filepath.Join(prefix, "lib64"), filepath.Join(prefix, "share/qemu")) {
		allow(source, jail.Run)
	}
	// The loader finds the libraries of a relocatable build through this. It would mislead the QEMU that a script runs.
	if binary, err := elf.Open(path); err == nil {
		binary.Close()
		spec.Files = append(spec.Files, jail.File{Source: path, Path: "/proc/self/exe", Access: jail.Link})
	}
	allow("/proc/sys/vm/overcommit_memory", jail.Read)
	allow("/dev/null", jail.Device)
	allow("/dev/urandom", jail.Device)
	if kvm {
		allow("/dev/kvm", jail.Device)
	}
	return spec, nil
}

// startJailed settles for Landlock on a host without user namespaces, where QEMU is the only driver that can run.
func startJailed(ctx context.Context, spec jail.Spec) (*child.Process, error) {
	j, err := jail.Start(ctx, spec)
	if errors.Is(err, jail.ErrNoNamespaces) {
		spec.Landlock = true
		j, err = jail.Start(ctx, spec)
	}
	if err != nil {
		return nil, err
	}
	return j.Process, nil
}

// Caveats says what the driver has to do without on this host.
func (*qemu) Caveats(ctx context.Context) []error {
	err := jail.Probe(ctx, jail.Spec{})
	if err == nil {
		return nil
	}
	what := "QEMU is confined by Landlock alone"
	if confine.CheckLandlock() != nil {
		what = "code that takes over QEMU can read and write your files"
	}
	return []error{problem.New(problem.Unavailable, "%s, because sbx %s", what, err.Error()).Next("%s", problem.From(err).Hint)}
}
