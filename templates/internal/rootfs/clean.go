package rootfs

import (
	"archive/tar"
	"errors"
	"io"
	"math"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/sys/host"
)

// The limits of one root file system.
const (
	MaxBytes   = 64 * units.GiB
	MaxEntries = 2_000_000

	// Compressed layers may expand to freeExpansion, plus maxRatio times their size.
	freeExpansion = 512 * units.MiB
	maxRatio      = 200

	maxPath = 4095
	maxName = 255
	// maxAttributes is what surely fits in the one block that ext4 has for them.
	maxAttributes = 3 << 10
	// maxMetadata bounds the memory of a tree: its names, link targets and attributes.
	maxMetadata = 256 * units.MiB

	attributePrefix = "SCHILY.xattr."
)

// A Budget is how much a set of archives may unpack to. They may be read at the same time.
type Budget struct {
	limit   int64
	refusal func() error
	spent   atomic.Int64
}

// NewBudget allows [MaxBytes], or half of the free disk if that is less: what
// is unpacked is there twice until it has been flattened.
func NewBudget(freeDisk int64) *Budget {
	if freeDisk/2 < MaxBytes {
		return &Budget{limit: freeDisk / 2, refusal: func() error {
			return problem.New(problem.NoRoom, "it unpacks to more than half of the %s that are free in the cache", units.FormatSize(freeDisk)).
				Next("free some space with `sbx prune`, or move the cache with SBX_CACHE")
		}}
	}
	return &Budget{limit: MaxBytes, refusal: func() error {
		return problem.New(problem.Invalid, "it unpacks to more than the limit of %s", units.FormatSize(MaxBytes)).Next("use a smaller image")
	}}
}

// BudgetIn is [NewBudget] for the disk that dir is on.
func BudgetIn(dir string) (*Budget, error) {
	free, err := host.FreeDisk(dir)
	return NewBudget(free), err
}

// Expanding lowers the budget to what so many compressed bytes can honestly hold.
func (b *Budget) Expanding(compressed int64) *Budget {
	limit := freeExpansion + maxRatio*min(max(compressed, 0), MaxBytes)
	if limit >= b.limit {
		return b
	}
	return &Budget{limit: limit, refusal: func() error {
		return problem.New(problem.Invalid, "%s expand to more than the limit of %s", units.FormatSize(compressed), units.FormatSize(limit)).
			Next("check where it came from; if it holds a huge empty file such as /var/log/lastlog, build it without")
	}}
}

// Take counts n bytes against the budget, and fails once that is used up.
func (b *Budget) Take(n int64) error {
	if n > b.limit || b.spent.Add(n) > b.limit {
		return b.refusal()
	}
	return nil
}

// Clean copies an archive from anywhere to the plain form that [Tree.Apply]
// reads, and refuses one that is unsafe. It reads src to its end, so that a
// checksum there is seen.
func Clean(dst io.Writer, src io.Reader, budget *Budget) error {
	in, out := tar.NewReader(src), tar.NewWriter(dst)
	buf := make([]byte, 256<<10)
	for {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		// A sparse file counts at its full size, since that is what is written.
		size := max(h.Size, 0)
		for key, value := range h.PAXRecords {
			size = min(size, MaxBytes) + int64(len(key)+len(value))
		}
		if err := budget.Take(min(size, MaxBytes) + 1024); err != nil {
			return err
		}
		if h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if h, err = plainHeader(h); err != nil {
			return err
		}
		if err := out.WriteHeader(h); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, io.LimitReader(in, h.Size), buf); err != nil {
			return err
		}
	}
	for {
		n, err := src.Read(buf)
		if refusal := budget.Take(int64(n)); refusal != nil {
			return refusal
		}
		if errors.Is(err, io.EOF) {
			return out.Close()
		}
		if err != nil {
			return err
		}
	}
}

func unsafeEntry(name, fault string) error {
	return problem.New(problem.Invalid, "the entry %.200q %s", name, fault).Next("check where it came from, and build it again")
}

func plainHeader(h *tar.Header) (*tar.Header, error) {
	name, err := plainName(h.Name)
	if err != nil {
		return nil, err
	}
	if h.Uid < 0 || h.Gid < 0 || h.Uid >= math.MaxUint32 || h.Gid >= math.MaxUint32 {
		return nil, unsafeEntry(h.Name, "has an owner that Linux cannot have")
	}
	plain := &tar.Header{
		Typeflag: h.Typeflag, Name: name, Mode: h.Mode & 0o7777, Uid: h.Uid, Gid: h.Gid,
		// The writer would round. Python and apt compare whole seconds with those that they noted.
		ModTime: time.Unix(min(max(h.ModTime.Unix(), 0), math.MaxUint32), 0),
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		plain.Typeflag, plain.Size = tar.TypeReg, h.Size
	case tar.TypeLink:
		if plain.Linkname, err = plainName(h.Linkname); err != nil {
			return nil, unsafeEntry(h.Name, "is a hard link to a path that leaves the root")
		}
	case tar.TypeSymlink:
		if plain.Linkname = h.Linkname; h.Linkname == "" || len(h.Linkname) > maxPath {
			return nil, unsafeEntry(h.Name, "is a link whose target is empty or too long")
		}
	case tar.TypeChar, tar.TypeBlock:
		plain.Devmajor, plain.Devminor = h.Devmajor&0xfff, h.Devminor&0xfffff
	case tar.TypeDir, tar.TypeFifo:
	default:
		return nil, unsafeEntry(h.Name, "is not a file, directory, link or device")
	}
	plain.PAXRecords = plainAttributes(h.PAXRecords)
	return plain, nil
}

// plainName takes an absolute name as relative to the root, as tar does.
func plainName(name string) (string, error) {
	plain := path.Clean(strings.TrimLeft(name, "/"))
	parts := strings.Split(plain, "/")
	switch {
	case parts[0] == "..":
		return "", unsafeEntry(name, "leaves the root")
	case len(plain) > maxPath || slices.ContainsFunc(parts, func(p string) bool { return len(strings.TrimPrefix(p, whiteoutPrefix)) > maxName }):
		return "", unsafeEntry(name, "has a name that is too long for Linux")
	}
	return plain, nil
}

// plainAttributes keeps capabilities, and the user's attributes if they fit.
// The others are about the machine that made the archive, or would steer an overlay.
func plainAttributes(records map[string]string) map[string]string {
	const capability = attributePrefix + "security.capability"
	kept, size := map[string]string{}, 0
	for key, value := range records {
		if strings.HasPrefix(key, attributePrefix+"user.") && !strings.HasPrefix(key, attributePrefix+"user.overlay.") && len(key) < maxName {
			kept[key] = value
			size += len(key) + len(value) + 16
		}
	}
	if size > maxAttributes {
		clear(kept)
	}
	if value := records[capability]; value != "" && len(value) < 64 {
		kept[capability] = value
	}
	if len(kept) == 0 {
		return nil
	}
	return kept
}
