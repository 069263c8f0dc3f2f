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

	// After a download has failed, a flawed binary serves for retryAfter before the next try.
	failedFile = "firecracker-download-failed"
	retryAfter = 24 * time.Hour
)

// A Program is a Firecracker binary.
type Program struct {
	// Path is empty for the pinned release before it is downloaded.
	Path    string
	Version Version
	// PassedOver, unless nil, is why the one on the PATH is not used.
	PassedOver error
	// Flaw, unless nil, is why the pinned release would be better.
	Flaw error
	// fallback is the one on the PATH, if that has only a flaw.
	fallback *Program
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
	// SHA256 is the checksum of the pinned release's archive.
	SHA256 string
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
		if p.PassedOver = err; err == nil && installed.Flaw == nil {
			return installed, nil
		} else if err == nil {
			p.PassedOver, p.fallback = installed.Flaw, &installed
		}
	}
	for _, dir := range []string{s.Kept, s.Downloads} {
		// An earlier sbx kept whatever had that version.
		if _, err := os.Stat(file(dir, p.Version)); err == nil && !usesGlibc(file(dir, p.Version)) {
			p.Path = file(dir, p.Version)
			return p, nil
		}
	}
	if failed, err := os.Stat(filepath.Join(s.Downloads, failedFile)); err == nil && p.fallback != nil && time.Since(failed.ModTime()) < retryAfter {
		return *p.fallback, nil
	}
	return p, nil
}

// Get gives the binary to boot with, downloading it if need be.
func (s Store) Get(ctx context.Context) (Program, error) {
	p, err := s.Find(ctx)
	if err != nil {
		return Program{}, err
	}
	ready, err := s.ready(ctx, p)
	if err == nil || p.fallback == nil || ctx.Err() != nil {
		return ready, err
	}
	progress.Notice(ctx, "%v; %s is used instead", err, p.fallback.Path)
	// Without the mark, the next boot only tries again.
	_ = errors.Join(os.MkdirAll(s.Downloads, 0o700), os.WriteFile(filepath.Join(s.Downloads, failedFile), []byte(err.Error()), 0o600))
	return s.ready(ctx, *p.fallback)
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
	if p.fallback != nil && p.fallback.Version.restores(saved) {
		return s.ready(ctx, *p.fallback)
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
	f, err := elf.Open(path)
	if err == nil {
		defer f.Close()
	}
	// The jail has no libraries.
	if err != nil || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return Program{}, fmt.Errorf("%s is not a static build of Firecracker, as the official ones are", path)
	}
	p := Program{Path: path, Version: version}
	var flaw string
	switch {
	case usesGlibc(path):
		flaw = "was built against glibc, so it has no seccomp rules"
	case version.compare(Pinned()) < 0:
		flaw = fmt.Sprintf("is Firecracker %s, which has faults in restoring that %s mends", version, Pinned())
	default:
		return p, nil
	}
	p.Flaw = problem.New(problem.Unavailable, "%s %s", path, flaw).Next("put an official build of %s or later on the PATH or in $%s, and run: sbx daemon stop", Pinned(), Variable)
	return p, nil
}

// usesGlibc goes by a note that glibc's start-up code brings, and musl's does not.
func usesGlibc(path string) bool {
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return f.Section(".note.ABI-tag") != nil
}
