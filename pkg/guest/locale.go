package guest

import (
	"encoding/binary"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
)

const (
	localeDir   = "usr/lib/locale/"
	plainLocale = "C.UTF-8"
	// maxLocaleNames is far more than the names of all locales take.
	maxLocaleNames = 1 << 20
)

func isLocaleVariable(name string) bool {
	category, ok := strings.CutPrefix(name, "LC_")
	return name == "LANG" || ok && slices.Contains(strings.Fields(
		"ALL ADDRESS COLLATE CTYPE IDENTIFICATION MEASUREMENT MESSAGES MONETARY NAME NUMERIC PAPER TELEPHONE TIME"), category)
}

// withKnownLocales mends what an ssh client sends of its own environment. For
// a locale that the guest lacks, bash and perl would print warnings and fall back to ASCII.
func withKnownLocales(root fs.FS, env []string) (known []string) {
	for _, entry := range env {
		switch name, locale, _ := strings.Cut(entry, "="); {
		case !isLocaleVariable(name) || hasLocale(root, locale):
			known = append(known, entry)
		case strings.Contains(plainCodeset("."+locale), "utf8") && hasLocale(root, plainLocale):
			known = append(known, name+"="+plainLocale)
		}
	}
	return known
}

// plainCodeset writes en_US.UTF-8 as glibc stores it, en_US.utf8.
func plainCodeset(locale string) string {
	language, codeset, ok := strings.Cut(locale, ".")
	if !ok {
		return locale
	}
	return language + "." + strings.ToLower(strings.ReplaceAll(codeset, "-", ""))
}

func hasLocale(root fs.FS, locale string) bool {
	if locale == "" || locale == "C" || locale == "POSIX" {
		return true
	}
	if loaders, _ := fs.Glob(root, "lib/ld-musl-*"); len(loaders) > 0 && !inRoot(root, path.Clean(localeDir)) {
		return true // musl takes any name.
	}
	return inRoot(root, localeDir+locale+"/LC_CTYPE") || inRoot(root, localeDir+plainCodeset(locale)+"/LC_CTYPE") ||
		slices.Contains(archivedLocales(root), plainCodeset(locale))
}

func inRoot(root fs.FS, name string) bool {
	_, err := fs.Stat(root, name)
	return err == nil
}

// archivedLocales reads the table of names in the file that locale-gen writes.
func archivedLocales(root fs.FS) []string {
	const name = localeDir + "locale-archive"
	if info, err := fs.Stat(root, name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	archive, err := root.Open(name)
	if err != nil {
		return nil
	}
	defer archive.Close()
	var header struct {
		_                  [5]uint32
		NamesAt, NamesSize uint32
	}
	at, ok := archive.(io.ReaderAt)
	if !ok || binary.Read(archive, binary.NativeEndian, &header) != nil {
		return nil
	}
	names, _ := io.ReadAll(io.NewSectionReader(at, int64(header.NamesAt), int64(min(header.NamesSize, maxLocaleNames))))
	return strings.Split(string(names), "\x00")
}
