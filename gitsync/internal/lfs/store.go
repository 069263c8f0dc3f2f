// Package lfs moves the large files of Git LFS between a server and the host.
// It does not run git-lfs, which would obey the repository's own settings.
package lfs

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/host"
)

const (
	// MaxPointer is the specification's limit.
	MaxPointer = 1024
	// MaxSize is the largest file, above what the common forges take.
	MaxSize = 20 * units.GiB
)

// A Pointer stands in a commit for a large file.
type Pointer struct {
	OID  string `json:"oid"`
	Size int64  `json:"size"`
}

// ParsePointer reads a blob that may be a pointer.
func ParsePointer(text []byte) (p Pointer, ok bool) {
	version, rest, _ := strings.Cut(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n")
	_, err := fmt.Sscanf(rest, "oid sha256:%s\nsize %d", &p.OID, &p.Size)
	return p, err == nil && len(text) <= MaxPointer && strings.HasPrefix(version, "version https://") && p.Valid()
}

// Valid reports whether the pointer can be made into a path.
func (p Pointer) Valid() bool {
	return len(p.OID) == 2*sha256.Size && strings.Trim(p.OID, "0123456789abcdef") == "" && p.Size >= 0
}

// Path is where git-lfs keeps the file under dir.
func (p Pointer) Path(dir string) string { return filepath.Join(dir, p.OID[:2], p.OID[2:4], p.OID) }

// IsIn reports whether dir has the file.
func (p Pointer) IsIn(dir string) bool {
	info, err := os.Lstat(p.Path(dir))
	return err == nil && info.Mode().IsRegular() && info.Size() == p.Size
}

// Save stores content under dir if it is what the pointer says.
func (p Pointer) Save(dir string, content io.Reader) error {
	path := p.Path(dir)
	if p.Size > MaxSize {
		return problem.New(problem.Invalid, "it is larger than %s", units.FormatSize(MaxSize))
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if free, err := host.FreeDisk(dir); err == nil && free < p.Size+units.GiB/4 {
		return problem.New(problem.NoRoom, "it takes %s, and the host's disk has %s free", units.FormatSize(p.Size), units.FormatSize(free))
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".incoming-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	sum := sha256.New()
	n, err := io.Copy(io.MultiWriter(f, sum), io.LimitReader(content, p.Size+1))
	if err != nil {
		return err
	}
	if n != p.Size || hex.EncodeToString(sum.Sum(nil)) != p.OID {
		return problem.New(problem.Unavailable, "what arrived does not have the size and hash of its pointer")
	}
	if err := errors.Join(f.Chmod(0o644), f.Sync()); err != nil {
		return err
	}
	return durable.Rename(f.Name(), path)
}
