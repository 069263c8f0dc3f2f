// Package program finds, downloads and keeps the Firecracker binary.
package program

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
)

const (
	// Variable names the binary to use, whatever else there is.
	Variable = "SBX_FIRECRACKER"

	filePrefix = "firecracker-v"
)

// A Program is a Firecracker binary.
type Program struct {
	// Path is empty for the pinned release before it is downloaded.
	Path    string
	Version Version
	// PassedOver, unless nil, is why the one on the PATH is not used.
	PassedOver error
}

// A Store knows where binaries are.
type Store struct {
	// Downloads is a directory of the cache.
	Downloads string
	// Kept is a directory of the state directory. It has each version that ran
	// there, so that neither an upgrade nor a deleted cache strands a guest.
	Kept string
	// Releases is the address under which each release has its files.
	Releases string
}

func file(dir string, v Version) string { return filepath.Join(dir, filePrefix+v.String()) }

// Find says which binary a boot would use. It downloads nothing.
func (s Store) Find(ctx context.Context) (Program, error) {
	if name := os.Getenv(Variable); name != "" {
		p, err := inspect(ctx, name)
		if err != nil {
			return Program{}, problem.New(problem.Unavailable, "%w", err).
				Next("set $%s to an official build of Firecracker %s or later, or unset it to have %s downloaded; then run: sbx daemon stop", Variable, oldest(), Pinned())
		}
		return p, nil
	}
	p := Program{Version: Pinned()}
	if path, err := exec.LookPath("firecracker"); err == nil {
		installed, err := inspect(ctx, path)
		if err == nil {
			return installed, nil
		}
		p.PassedOver = err
	}
	for _, dir := range []string{s.Kept, s.Downloads} {
		if _, err := os.Stat(file(dir, p.Version)); err == nil {
			p.Path = file(dir, p.Version)
			break
		}
	}
	return p, nil
}

// Get gives the binary to boot with, downloading it if need be.
func (s Store) Get(ctx context.Context) (Program, error) {
	p, err := s.Find(ctx)
	if err != nil {
		return Program{}, err
	}
	return s.ready(ctx, p)
}

// ErrNoneRestores means that no binary at hand can load a snapshot.
var ErrNoneRestores = errors.New("no compatible one is installed")

// GetFor gives a binary that restores what the given version saved. It prefers
// the one that a boot would use, which may have newer fixes.
func (s Store) GetFor(ctx context.Context, saved Version) (Program, error) {
	p, findErr := s.Find(ctx)
	fits := findErr == nil && p.Version.restores(saved)
	if fits && p.Path != "" {
		return s.ready(ctx, p)
	}
	if kept, ok := s.newestKept(saved); ok {
		return kept, nil
	}
	if findErr != nil {
		return Program{}, findErr
	}
	if fits {
		return s.ready(ctx, p)
	}
	return Program{}, fmt.Errorf("Firecracker %s saved it, this host has %s, and %w", saved, p.Version, ErrNoneRestores) //nolint:staticcheck // a proper name
}

func (s Store) ready(ctx context.Context, p Program) (Program, error) {
	if p.Path == "" {
		if p.PassedOver != nil {
			progress.Notice(ctx, "%v; downloading Firecracker %s instead", p.PassedOver, p.Version)
		}
		p.Path = file(s.Downloads, p.Version)
		if err := s.download(ctx, p.Version, p.Path); err != nil {
			return Program{}, err
		}
	}
	// A boot must work on a full disk. Without the copy, the worst is a boot
	// from disk after an upgrade, and the next start tries again.
	if err := s.keep(p); err != nil {
		progress.Notice(ctx, "could not keep a copy of Firecracker %s: %v", p.Version, err)
	}
	return p, nil
}

// inspect refuses what is not a Firecracker that sbx can use.
func inspect(ctx context.Context, name string) (Program, error) {
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return Program{}, fmt.Errorf("%s is not a program: %w", name, errors.Unwrap(err))
	}
	ctx, cancel := timeouts.Within(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return Program{}, fmt.Errorf("%s does not run: %w", path, err)
	}
	version, ok := parseVersion(string(out), "Firecracker v")
	if !ok {
		return Program{}, fmt.Errorf("%s is not Firecracker", path)
	}
	if version.compare(oldest()) < 0 {
		return Program{}, fmt.Errorf("%s is Firecracker %s, and sbx needs %s or later", path, version, oldest())
	}
	// A build against glibc has no seccomp filters, and the jail has no libraries.
	if !static(path) {
		return Program{}, fmt.Errorf("%s is not a static build of Firecracker, the only kind that has seccomp filters", path)
	}
	return Program{Path: path, Version: version}, nil
}

func static(path string) bool {
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
