package payload

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
)

// eachFile visits the payload's files, with names relative to Dir.
func eachFile(visit func(name string, size int64, content io.Reader) error) error {
	files, err := sources()
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := file.cut(visit); err != nil {
			return fmt.Errorf("copy %s for the guest: %w", file.path, err)
		}
	}
	return nil
}

type source struct{ name, path string }

func sources() ([]source, error) {
	files := []source{{programName, self}}
	loader, err := loaderOf(self)
	if err != nil || loader == "" {
		return files, err
	}
	files = append(files, source{loaderName, loader})
	loaderInfo, err := os.Stat(loader)
	if err != nil {
		return nil, err
	}

	// The loader has already found the libraries, by rules that are its own.
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(maps)) {
		start := strings.IndexByte(line, '/')
		if start < 0 || !strings.Contains(strings.Fields(line)[1], "x") {
			continue
		}
		// After an upgrade of the host, the new library suits the new loader.
		library := strings.TrimSuffix(strings.TrimSuffix(line[start:], "\n"), " (deleted)")
		if info, err := os.Stat(library); err != nil || os.SameFile(info, loaderInfo) {
			continue
		}
		if name := soname(library); name != "" {
			if file := (source{path.Join(libraryDir, path.Base(name)), library}); !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	return files, nil
}

func soname(file string) string {
	library, err := elf.Open(file)
	if err != nil {
		return ""
	}
	defer library.Close()
	names, err := library.DynString(elf.DT_SONAME)
	if err != nil || len(names) == 0 {
		return ""
	}
	return names[0]
}

// loaderOf is empty for a statically linked program.
func loaderOf(file string) (string, error) {
	program, err := elf.Open(file)
	if err != nil {
		return "", fmt.Errorf("read the sbx binary: %w", err)
	}
	defer program.Close()
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			name, err := io.ReadAll(segment.Open())
			return strings.TrimRight(string(name), "\x00"), err
		}
	}
	return "", nil
}

// cut leaves out what follows the last segment: symbols and debugging data,
// which would take up the guest's memory.
func (s source) cut(visit func(name string, size int64, content io.Reader) error) error {
	f, err := os.Open(s.path)
	if err != nil {
		return err
	}
	defer f.Close()
	parsed, err := elf.NewFile(f)
	if err != nil {
		return err
	}
	if parsed.Class != elf.ELFCLASS64 {
		return errors.New("not a 64-bit program")
	}
	var size int64
	for _, segment := range parsed.Progs {
		size = max(size, int64(segment.Off+segment.Filesz))
	}
	header := make([]byte, 64)
	if _, err := io.ReadFull(f, header); err != nil {
		return err
	}
	clear(header[0x28:0x30]) // e_shoff
	clear(header[0x3c:0x40]) // e_shnum and e_shstrndx
	return visit(s.name, size, io.MultiReader(bytes.NewReader(header), io.LimitReader(f, size-int64(len(header)))))
}
