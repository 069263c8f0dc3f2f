package apt

import (
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// keys are the public keys with which the Debian Project signs [Release], as its
// package debian-archive-keyring 2023.3+deb12u2 has them. They expire in 2031.
// The host's may be missing, or, like Ubuntu 22.04's, older than the release.
//
//go:embed keys
var keys embed.FS

// writeKeyring gathers those and the host's, which may be newer, in a file that a subordinate ID can read.
func writeKeyring(scratch string) (string, error) {
	names, err := fs.Glob(keys, "keys/*")
	var all []byte
	for _, name := range names {
		key, readErr := keys.ReadFile(name)
		all, err = append(all, key...), errors.Join(err, readErr)
	}
	// Debian 13 has a link here to the same format.
	host, _ := os.ReadFile(Keyring)
	path := filepath.Join(scratch, "keyring.gpg")
	return path, errors.Join(err, os.WriteFile(path, append(all, host...), 0o644), os.Chmod(path, 0o644))
}
