package memlayer

import (
	"maps"
	"testing"

	"pgregory.net/rapid"
)

type nowhere struct{}

func (nowhere) WriteAt(b []byte, _ int64) (int, error) { return len(b), nil }

func TestADiffLiesOverThePagesThatAStackHas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, d, want := &Stack{}, &Diff{Layer: nowhere{}}, map[uint64]uint32{}
		for page := range uint64(40) {
			if rapid.Bool().Draw(t, "old") {
				s.index, want[page] = s.index.add(Extent{page, 1, 7, uint32(page)}), unchanged
			}
			if rapid.Bool().Draw(t, "new") {
				if err := d.Write(make([]byte, PageSize), int64(page)*PageSize); err != nil {
					t.Fatal(err)
				}
				want[page] = written
			}
		}
		got, end := map[uint64]uint32{}, uint64(0)
		for _, e := range d.Over(s) {
			if e.Page < end {
				t.Fatalf("%v is out of order", e)
			}
			for end = e.Page; end < e.end(); end++ {
				got[end] = e.Layer
			}
		}
		if !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestADiffRefusesPagesOutOfOrderOrInPart(t *testing.T) {
	d := &Diff{Layer: nowhere{}}
	page := make([]byte, PageSize)
	if d.Write(page, PageSize) != nil || d.Write(page, PageSize) == nil || d.Write(page, 2*PageSize+1) == nil || d.Write(page[1:], 2*PageSize) == nil {
		t.Error("it took the wrong ones")
	}
}
