package main

import (
	"archive/tar"
	"debug/elf"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/gzip"
)

//go:embed start.sh
var startScript []byte

func checkProgram(path string) error {
	program, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("%s is no program for Linux: %w", path, err)
	}
	defer program.Close()
	if program.Machine != map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH] {
		return fmt.Errorf("%s is not for %s: build each image on a host of its architecture", path, runtime.GOARCH)
	}
	if program.Section(".interp") != nil {
		return fmt.Errorf("%s needs this host's libraries: build it with CGO_ENABLED=0", path)
	}
	return nil
}

// assemble puts the template and sbx on top of the system. With the template in the image, a node needs no mirror
// for its first workspace, and all nodes have the same bottom layer, which the store therefore holds once.
func assemble(scratch, system, template string, o options) (v1.Image, error) {
	build, builds := filepath.Dir(template), map[string]file{}
	entries, err := os.ReadDir(build)
	for _, e := range entries {
		builds["usr/share/sbx/templates/"+filepath.Base(build)+"/"+e.Name()] = file{filepath.Join(build, e.Name()), 0o444}
	}
	script := filepath.Join(scratch, "start.sh")
	if err := errors.Join(err, os.WriteFile(script, startScript, 0o600)); err != nil {
		return nil, err
	}
	img := empty.Image
	for i, write := range []func(io.Writer) error{
		func(w io.Writer) error { return copyFile(w, system) },
		func(w io.Writer) error { return writeTar(w, builds) },
		func(w io.Writer) error {
			return writeTar(w, map[string]file{"usr/bin/sbx": {o.program, 0o755}, "usr/share/sbx/start": {script, 0o755}})
		},
	} {
		layer, err := compress(filepath.Join(scratch, fmt.Sprint(i, ".tar.gz")), write)
		if err == nil {
			img, err = mutate.AppendLayers(img, layer)
		}
		if err != nil {
			return nil, err
		}
	}
	config, err := img.ConfigFile()
	if err != nil {
		return nil, err
	}
	config.OS, config.Architecture = "linux", runtime.GOARCH
	config.Config = v1.Config{
		Entrypoint: []string{"/usr/bin/tini", "--", "/usr/share/sbx/start"},
		Env:        []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
		Labels:     map[string]string{"org.opencontainers.image.title": "sbx", "org.opencontainers.image.version": o.version},
	}
	return mutate.ConfigFile(img, config)
}

// compress does once what the library would do for each use of the layer.
func compress(path string, write func(io.Writer) error) (v1.Layer, error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	packed := gzip.NewWriter(f)
	if err := errors.Join(write(packed), packed.Close(), f.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromFile(path)
}

type file struct {
	source string
	mode   int64
}

func writeTar(w io.Writer, files map[string]file) error {
	archive, made := tar.NewWriter(w), map[string]bool{".": true}
	var mkdir func(dir string) error
	mkdir = func(dir string) error {
		if made[dir] {
			return nil
		}
		made[dir] = true
		return errors.Join(mkdir(filepath.Dir(dir)), archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		info, err := os.Stat(files[name].source)
		if err != nil {
			return err
		}
		// By its size and time a node tells its sbx from the one that it had before.
		header := &tar.Header{Name: name, Mode: files[name].mode, Size: info.Size(), ModTime: info.ModTime().Truncate(time.Second)}
		if err := errors.Join(mkdir(filepath.Dir(name)), archive.WriteHeader(header), copyFile(archive, files[name].source)); err != nil {
			return err
		}
	}
	return archive.Close()
}

func copyFile(w io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}
