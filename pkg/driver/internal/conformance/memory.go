package conformance

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/filesum"
	"sbx/pkg/driver"
)

func damagedMemory(t *testing.T, b *Bench, dir layout.Machine) {
	// The files are links to those of other cases, so they are replaced and not changed.
	must(t, filepath.WalkDir(dir.Memory(), func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		return errors.Join(os.Remove(path), os.WriteFile(path, []byte("damaged"), 0o600))
	}))
	if _, err := b.Load(t, dir); !errors.Is(err, driver.ErrMemoryUnusable) {
		t.Fatalf("Start gave %v, want ErrMemoryUnusable", err)
	}
	must(t, os.RemoveAll(dir.Memory()))
	b.Start(t, dir).Expect("cat old/dir/file", "old")
}

// checksums looks at a capture that shares files with an earlier one.
func checksums(t *testing.T, b *Bench, dir layout.Machine) {
	memory := b.Start(t, dir).Capture().Memory()
	check := func() error { return machine.Memory{HasSums: true}.Check(step(t), memory, machine.Everything) }
	must(t, check())
	must(t, filepath.WalkDir(memory, func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || e.Name() == filesum.File {
			return err
		}
		sound := filepath.Join(string(dir), "sound")
		must(t, errors.Join(os.Rename(path, sound), durable.Copy(sound, path), os.Chmod(path, 0o600)))
		f, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		_, err = f.WriteAt([]byte("rotten"), 2)
		must(t, errors.Join(err, f.Close()))
		if err := check(); !errors.Is(err, filesum.ErrDamaged) || !strings.Contains(err.Error(), path) {
			t.Errorf("damage to %s gave %v", path, err)
		}
		return os.Rename(sound, path)
	}))
}

// everyPage follows a lineage through random writes, forks, pauses and kills, with a file in memory that the host has a model of.
func everyPage(t *testing.T, b *Bench, dir layout.Machine) {
	const page, pages, rounds = 4096, 1024, 6
	random, model := rand.New(rand.NewPCG(1, 2)), make([]byte, pages*page)
	g := b.Start(t, dir)
	g.Sh(fmt.Sprintf("truncate -s %d /dev/shm/pages", len(model)))
	// gzip ends its output with the CRC-32 of its input.
	check := func(g *Guest, model []byte) {
		t.Helper()
		g.Expect("gzip -1 </dev/shm/pages | tail -c8 | od -An -N4 -tx4 | tr -d ' '", fmt.Sprintf("%08x", crc32.ChecksumIEEE(model)))
	}
	scribble := func(g *Guest, model []byte) {
		script := `perl -e 'open F, "+</dev/shm/pages" or die; while (($at, $length, $byte) = splice @ARGV, 0, 3) { sysseek F, $at, 0; syswrite F, chr($byte) x $length }'`
		for range 20 {
			// Few values, so that pages often go back to what an earlier capture saw.
			at, length, value := random.IntN(len(model)-40*page), 1+random.IntN(40*page), random.IntN(3)
			script += fmt.Sprintf(" %d %d %d", at, length, value)
			for i := range length {
				model[at+i] = byte(value)
			}
		}
		g.Sh(script)
	}
	for round := range rounds {
		scribble(g, model)
		switch round % 5 {
		case 0, 3:
			b.Remove(t, g.Capture())
		case 1:
			g.Pause()
			g = b.Start(t, g.Dir)
		default:
			captured := g.Capture()
			scribble(g, append([]byte(nil), model...))
			g.Kill()
			b.Remove(t, g.Dir)
			g = b.Start(t, captured)
		}
		check(g, model)
	}
}
