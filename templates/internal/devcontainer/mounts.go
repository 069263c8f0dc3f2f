package devcontainer

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

const (
	maxMounts = 64
	// maxCopied bounds what one bind mount copies into a workspace.
	maxCopied = units.GiB
)

// A mount is never shared with the host. A volume becomes a directory on the
// workspace's disk, and a bind mount a copy.
type mount struct {
	at                   *node
	kind, source, target string
}

// readMount takes the object form, or the string of Docker's --mount.
func readMount(n *node) mount {
	if is[object](n) {
		return checkMount(n, mount{kind: n.get("type").text(), source: n.get("source").text(), target: n.get("target").text()})
	}
	return checkMount(n, parseMount(n.text()))
}

func parseMount(text string) (m mount) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.LazyQuotes = true
	fields, _ := reader.Read() // what cannot be read has no target
	for _, field := range fields {
		switch key, value, _ := strings.Cut(strings.TrimSpace(field), "="); strings.ToLower(key) {
		case "type":
			m.kind = value
		case "source", "src":
			m.source = value
		case "target", "destination", "dst":
			m.target = value
		}
	}
	return m
}

// readVolume takes [SOURCE:]TARGET[:OPTIONS].
func readVolume(n *node, text string) mount {
	parts := strings.Split(text, ":")
	if len(parts) == 1 {
		return checkMount(n, mount{target: text})
	}
	m := mount{source: parts[0], target: parts[1]}
	if m.source == "" || strings.ContainsAny(m.source[:1], "/.~") {
		m.kind = "bind"
	}
	return checkMount(n, m)
}

func checkMount(n *node, m mount) mount {
	m.at, m.kind, m.target = n, cmp.Or(strings.ToLower(m.kind), "volume"), path.Clean(m.target)
	// An unset variable is the usual cause, and is no reason to refuse the whole file.
	if !path.IsAbs(m.target) {
		m.kind, m.source = "bind", ""
	}
	return m
}

func (s *settings) addMount(n *node, m mount) {
	source := s.config.source
	switch {
	case !path.IsAbs(m.target):
		n.warn("is not honoured: it has no absolute target")
		return
	case m.kind != "bind":
		n.warn("makes %.200s a plain directory, which goes with the workspace's disk", m.target)
	case !source.Trust:
		n.warn("is not honoured: the host's %.200q needs --trust", m.source)
		return
	case !path.IsAbs(m.source), source.Folder == "" && holds(s.config.localFolder(), path.Clean(m.source)):
		n.warn("is not honoured: %.200q is not a path on this host", m.source)
		return
	default:
		n.warn("is a copy of the host's %.200s, made once; changes are not shared", m.source)
	}
	s.mounts = append(slices.DeleteFunc(s.mounts, func(other mount) bool { return other.target == m.target }), m)
	if len(s.mounts) > maxMounts {
		n.fail("is past the limit of %d mounts", maxMounts)
		s.mounts = s.mounts[:maxMounts]
	}
}

// A Copy is an archive to unpack into a directory of the guest, which it makes.
type Copy struct {
	Dir    string
	Digest []byte
	// archive is a file of the host. Empty means no entries.
	archive string
	// target is what it puts in the guest: Dir, or a file in that.
	target string
}

// WriteTar writes the archive.
func (c Copy) WriteTar(w io.Writer) error {
	if c.archive == "" {
		return tar.NewWriter(w).Close()
	}
	f, err := os.Open(c.archive)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}

// copies archives the bind mounts in scratch, so that the guest gets exactly what their digests cover.
func (s *settings) copies(ctx context.Context, scratch string) (copies []Copy, err error) {
	for _, m := range s.mounts {
		if m.kind != "bind" {
			copies = append(copies, Copy{Dir: m.target})
			continue
		}
		switch c, err := copyOf(ctx, m.source, m.target, scratch); {
		case errors.Is(err, errNothingToCopy):
			m.at.warn("is left out: the host has no file or directory at %.200s", m.source)
		case err != nil:
			return nil, fmt.Errorf("%s: %w", m.at.describe("cannot be copied"), err)
		default:
			copies = append(copies, c)
		}
	}
	return copies, nil
}

var errNothingToCopy = errors.New("it is neither a file nor a directory")

// copyOf archives what the host has at source, to be put at target.
func copyOf(ctx context.Context, source, target, scratch string) (Copy, error) {
	source, err := filepath.EvalSymlinks(source)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(source)
	}
	if err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return Copy{}, errNothingToCopy
	}
	c, name := Copy{Dir: target, target: target}, "."
	if !info.IsDir() {
		c.Dir, name = path.Dir(target), path.Base(target)
	}
	if err := c.fill(ctx, source, name, scratch); err != nil {
		return c, problem.New(problem.From(err).Code, "%w", err).Next("mount something smaller and readable, or leave out --trust")
	}
	return c, nil
}

// fill archives the host's source under name.
func (c *Copy) fill(ctx context.Context, source, name, scratch string) error {
	f, err := os.CreateTemp(scratch, "mount-")
	if err != nil {
		return err
	}
	sum := sha256.New()
	archive, room := tar.NewWriter(io.MultiWriter(f, sum)), maxCopied
	err = filepath.Walk(source, func(file string, info fs.FileInfo, err error) error {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if room -= info.Size() + 512; room < 0 {
			return problem.New(problem.Invalid, "%s holds more than %s", source, units.FormatSize(maxCopied))
		}
		return asEntry(hostFS{}, file, path.Join(name, strings.TrimPrefix(file, source)), info, func(h *tar.Header, content io.Reader) error {
			if err := archive.WriteHeader(h); err != nil || h.Size == 0 {
				return err
			}
			if _, err := io.CopyN(archive, content, h.Size); err != nil {
				return fmt.Errorf("read %s: %w", file, err)
			}
			return nil
		})
	})
	if err == nil {
		err = archive.Close()
	}
	c.archive, c.Digest = f.Name(), sum.Sum(nil)
	return errors.Join(err, f.Close())
}
