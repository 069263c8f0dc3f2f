// Package testtar makes archives for fuzzing. Changing an archive's own bytes
// mostly breaks a checksum, and so never reaches the code behind the reader.
package testtar

import (
	"archive/tar"
	"bytes"
	"strings"
)

// FromScript makes an entry of each line "TYPE NAME [TARGET]", TYPE being tar's
// own letter: 0 a file, 1 a hard link, 2 a symbolic link, 5 a directory. A line
// that makes no entry is left out.
func FromScript(script string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for line := range strings.Lines(script) {
		if words := append(strings.Fields(line), ""); len(words) > 2 {
			_ = w.WriteHeader(&tar.Header{Typeflag: words[0][0], Name: words[1], Linkname: words[2], Mode: 0o4755})
		}
	}
	w.Close()
	return archive.Bytes()
}
