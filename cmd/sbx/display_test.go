package main

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"sbx/pkg/api"
)

func TestWhatALogFileGetsOfTheProgress(t *testing.T) {
	const (
		notes = "sbx: note: mind\nsbx: note: mind\nsaid\n"
		log   = "The log of this step is /build.log\n"
	)
	for name, c := range map[string]struct {
		prepare func(*display)
		takes   time.Duration
		want    string
	}{
		"a short build":   {func(*display) {}, 5 * time.Second, notes + "Building...\n"},
		"a long build":    {func(*display) {}, 65 * time.Second, notes + "Building...\n" + log + "Building... (30s)\nBuilding... (1m0s)\n"},
		"quiet":           {func(d *display) { d.quiet = true }, 65 * time.Second, ""},
		"a short prelude": {(*display).beginPrelude, 5 * time.Second, "sbx: note: mind\nsaid\n"},
		"a long prelude":  {(*display).beginPrelude, 15 * time.Second, "sbx: note: mind\nsaid\nBuilding... (10s)\n" + log},
		"after a prelude": {(*display).endPrelude, 65 * time.Second, notes},
	} {
		synctest.Test(t, func(t *testing.T) {
			out, err := os.Create(filepath.Join(t.TempDir(), "out"))
			if err != nil {
				t.Fatal(err)
			}
			defer out.Close()
			d := newDisplay(out)
			c.prepare(d)
			for _, p := range []api.Progress{{Step: "Quick"}, {Notice: "mind"}, {Notice: "mind"}, {Output: "said\n"}, {Step: "Building", Log: "/build.log"}} {
				d.show(p)
			}
			time.Sleep(c.takes)
			d.clear()
			if got, err := os.ReadFile(out.Name()); err != nil || string(got) != c.want {
				t.Errorf("%s: got %q and %v, want %q", name, got, err, c.want)
			}
		})
	}
}
