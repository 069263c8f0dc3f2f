package guest

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"
)

func TestAFollowerGetsEveryByteAndOneThatLeavesHoldsNothingUp(t *testing.T) {
	source := make([]byte, 3*maxBacklog)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{1, pieceSize, maxBacklog / 2}), 1, 6).Draw(t, "writes")
		b := newBacklog()
		f, stalled := b.join(), b.join()
		total := make(chan int)
		go func() {
			at := 0
			for i, size := range sizes {
				_, _ = b.writer(i%3 == 0).Write(source[at : at+size])
				at += size
			}
			b.end()
			total <- at
		}()
		var got []byte
		b.replay(0, func(p piece) error {
			got = append(got, p.data...)
			if b.advance(f, int64(len(got))); len(got) >= maxBacklog {
				b.leave(stalled)
			}
			return nil
		}, nil)
		if want := source[:<-total]; !bytes.Equal(got, want) {
			t.Fatalf("got %d bytes, want %d", len(got), len(want))
		}
		if next := b.join(); next.offset != int64(len(got)) {
			t.Fatalf("the next follower begins at %d, not %d", next.offset, len(got))
		}
	})
}
