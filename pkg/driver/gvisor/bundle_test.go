package gvisor

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestADamagedBundleIsBuiltAgain(t *testing.T) {
	cache := buildCache{local: t.TempDir(), shared: t.TempDir()}
	link := func() (program string, sum []byte) {
		dir := filepath.Join(t.TempDir(), bundleDir)
		must(t, cache.linkBundle(t.Context(), dir))
		program = filepath.Join(dir, bundleProgram)
		sum, err := digest(program)
		must(t, err)
		return program, sum
	}
	program, want := link()
	f, err := os.OpenFile(program, os.O_WRONLY, 0)
	must(t, err)
	_, err = f.WriteAt([]byte("rotten"), 1<<20)
	must(t, err, f.Close())
	if _, got := link(); !bytes.Equal(got, want) {
		t.Error("a boot would run the damaged program")
	}
}
