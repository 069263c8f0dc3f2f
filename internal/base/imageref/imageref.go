// Package imageref tells the images that are files on the host from those in a registry.
package imageref

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Absolute makes a reference to a file absolute, and leaves any other as it is.
// A bare word such as debian is a registry's even if a directory has that
// name, unless the directory is an OCI layout.
func Absolute(ref string) (string, error) {
	for _, transport := range []string{"oci:", "oci-archive:", "docker-archive:"} {
		if path, ok := strings.CutPrefix(ref, transport); ok {
			return absolute(path)
		}
	}
	if rest, ok := strings.CutPrefix(ref, "docker://"); ok {
		return rest, nil
	}
	file, _ := Split(ref)
	_, notLayout := os.Stat(filepath.Join(file, "oci-layout"))
	archive := slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".tar.bz2"}, func(end string) bool {
		return strings.HasSuffix(file, end)
	})
	if ref != "" && (strings.ContainsAny(ref[:1], "./~") || archive || notLayout == nil) {
		return absolute(ref)
	}
	return ref, nil
}

func absolute(path string) (string, error) {
	// A shell leaves the tilde alone in --image=~/app.tar.
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	return filepath.Abs(path)
}

// Split parts PATH:NAME. Either may hold colons, so the path is the longest that exists.
func Split(ref string) (file, name string) {
	for end := len(ref); end > 0; end = strings.LastIndexByte(ref[:end], ':') {
		if _, err := os.Stat(ref[:end]); err == nil {
			return ref[:end], strings.TrimPrefix(ref[end:], ":")
		}
	}
	return ref, ""
}
