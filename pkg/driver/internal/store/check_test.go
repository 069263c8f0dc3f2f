package store

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
)

func TestARunningGuestNeitherHidesDamageNorMakesAny(t *testing.T) {
	read := func(causes ...string) examination {
		e := examination{found: findings{}, complete: true}
		for _, cause := range causes {
			e.found[cause] = nil
		}
		return e
	}
	cutOff := func(cause string) examination { return examination{found: findings{cause: nil}} }
	for name, c := range map[string]struct {
		examinations []examination
		want         []string
	}{
		"freed contents":              {[]examination{read("a"), read("b")}, nil},
		"a freed index":               {[]examination{cutOff("a"), cutOff("b"), read()}, nil},
		"a damaged index":             {[]examination{cutOff("rot"), cutOff("rot")}, []string{"rot"}},
		"damage among freed contents": {[]examination{read("a", "rot"), read("b", "rot")}, []string{"rot"}},
		"damage after a freed index":  {[]examination{cutOff("a"), read("rot"), read("rot")}, []string{"rot"}},
		"damage before a freed index": {[]examination{read("rot"), cutOff("a"), read("rot")}, []string{"rot"}},
	} {
		left := c.examinations
		got, err := confirm(func() (e examination, _ error) {
			e, left = left[0], left[1:]
			return e, nil
		})
		if causes := slices.Sorted(maps.Keys(got.found)); err != nil || !slices.Equal(causes, c.want) || len(left) > 0 {
			t.Errorf("%s: found %q with %d examinations left: %v", name, causes, len(left), err)
		}
	}
	n := 0
	if _, err := confirm(func() (examination, error) {
		n++
		return cutOff(fmt.Sprint(n)), nil
	}); err == nil {
		t.Error("a disk that was never read passed")
	}
}

func TestADiskIsCheckedWhileItIsCaptured(t *testing.T) {
	d := open(t, newDisk(t, memoryScratch(t)), Options{})
	defer d.kill()
	done := make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(done)
	wg.Go(func() {
		for {
			if err := Check(t.Context(), d.dir); err != nil {
				t.Error(err)
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for i := range 12 * foldEvery {
		d.write(numbered(i), noise(uint64(i), 5000))
		must(t, os.RemoveAll(d.snapshot()))
	}
}
