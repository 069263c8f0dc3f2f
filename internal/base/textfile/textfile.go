// Package textfile reads small text files as editors really save them.
package textfile

import (
	"bytes"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
)

// MaxBytes is the largest file that is read.
const MaxBytes = units.MiB

// Read gives a file's text with no byte order mark and with LF line ends. It
// takes UTF-8, and the UTF-16 with a mark that PowerShell and Notepad write.
func Read(path string) (string, error) {
	f, err := os.Open(path)
	var data []byte
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, MaxBytes+1))
	}
	if err != nil {
		return "", problem.New(problem.NotFound, "%w", err).Next("check that the path names a file that you may read")
	}
	return Decode(data, path)
}

// Decode is [Read] for the contents of a file. Errors call it path.
func Decode(data []byte, path string) (_ string, err error) {
	if int64(len(data)) > MaxBytes {
		return "", problem.New(problem.Invalid, "%s is over the limit of %s", path, units.FormatSize(MaxBytes)).Next("check that it is the right file")
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", err
	}
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", problem.New(problem.Invalid, "%s is not UTF-8 text", path).Next("save it as UTF-8")
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}
