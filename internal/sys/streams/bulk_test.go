package streams

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"testing"

	"pgregory.net/rapid"
)

// A failing writer takes nothing.
type failing struct{}

func (failing) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestAGathererHoldsNoKeystrokeAndHidesNoFailure(t *testing.T) {
	var got bytes.Buffer
	if _, err := Gather(&got).Write([]byte("a")); err != nil || got.String() != "a" {
		t.Errorf("%q has been written: %v", &got, err)
	}
	g := Gather(failing{})
	if _, err := g.Write(make([]byte, packet)); err != nil {
		t.Errorf("a large write was not held back: %v", err)
	}
	if err := g.Close(); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("the close gives %v", err)
	}
}

func TestEverythingArrivesInOrder(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	rapid.Check(t, func(t *rapid.T) {
		a, b := net.Pipe()
		from, to := Conn(a), Conn(b)
		defer from.Close()
		sizes := rapid.SliceOfN(rapid.SampledFrom([]int{1, 100, packet - 1, packet, 2 * packet, Size}), 1, 8).Draw(t, "writes")
		closes := rapid.Bool().Draw(t, "closes")
		var parts [][]byte
		for i, size := range sizes {
			parts = append(parts, make([]byte, size))
			_, _ = random.Read(parts[i])
		}
		go func() {
			for _, part := range parts {
				_, _ = from.Write(part)
			}
			if closes {
				from.Close()
			}
		}()
		want := bytes.Join(parts, nil)
		var got bytes.Buffer
		if err := Copy(&got, io.LimitReader(to, int64(len(want)))); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("%d bytes of %d arrived: %v", got.Len(), len(want), err)
		}
	})
}
