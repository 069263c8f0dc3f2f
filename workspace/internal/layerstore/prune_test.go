package layerstore

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"sbx/internal/sys/bucket"
	"sbx/internal/testkit/testbucket"
)

// stepped calls pause before its nth request.
type stepped struct {
	*testbucket.Bucket
	left  *atomic.Int64
	pause func()
}

func (s stepped) step() {
	if s.left.Add(-1) == -1 {
		s.pause()
	}
}

func (s stepped) Put(ctx context.Context, key string, data []byte) error {
	s.step()
	return s.Bucket.Put(ctx, key, data)
}

func (s stepped) Get(ctx context.Context, key string, limit int64) ([]byte, error) {
	s.step()
	return s.Bucket.Get(ctx, key, limit)
}

func (s stepped) Has(ctx context.Context, key string) (bool, error) {
	s.step()
	return s.Bucket.Has(ctx, key)
}

func (s stepped) Delete(ctx context.Context, key string) error {
	s.step()
	return s.Bucket.Delete(ctx, key)
}

func (s stepped) List(ctx context.Context, prefix string) ([]bucket.Object, error) {
	s.step()
	return s.Bucket.List(ctx, prefix)
}

// Both are stopped before each of their requests in turn. The sender then goes on until it ends or waits, and the collector after it.
func TestAPruneNeverTakesALayerThatASenderReuses(t *testing.T) {
	h, data := newHost(t), noise(1, 20_000)
	h.put(t, "a", data)
	var waited, collected int
	for prune := range int64(14) {
		for send := range int64(8) {
			s, b := newStore()
			sent(t, h, s, "a")
			a, _ := s.Snapshot("a")
			must(t, s.Remove(t.Context(), a))

			senderStopped, pruneStopped, senderOver := make(chan struct{}), make(chan struct{}), make(chan struct{})
			stopSender, stopPrune, endSender := sync.OnceFunc(func() { close(senderStopped) }), sync.OnceFunc(func() { close(pruneStopped) }), sync.OnceFunc(func() { close(senderOver) })
			var waits atomic.Bool
			b.Before = func(verb, key string) error {
				if verb == "has" && strings.Contains(key, sweepMark) {
					waits.Store(true)
					endSender()
				}
				return nil
			}
			sender, collector := stepped{b, new(atomic.Int64), func() { stopSender(); <-pruneStopped }}, stepped{b, new(atomic.Int64), func() { stopPrune(); <-senderOver }}
			sender.left.Store(send)
			collector.left.Store(prune)
			failed := make(chan error)
			go func() {
				_, err := h.send(t.Context(), Store{s.Place, sender}, "a", false)
				stopSender()
				endSender()
				failed <- err
			}()
			<-senderStopped
			freed, err := Store{s.Place, collector}.Prune(t.Context())
			stopPrune()
			must(t, errors.Join(err, <-failed))
			m, err := s.Read(t.Context(), a)
			must(t, err)
			if err := s.Check(t.Context(), m); err != nil {
				t.Fatalf("with the sender stopped at %d and the prune at %d: %v", send, prune, err)
			}
			if waits.Load() {
				waited++
			}
			if freed > 0 {
				collected++
			}
		}
	}
	if waited == 0 || collected == 0 {
		t.Fatalf("the sender waited %d times, and the layer was collected %d times", waited, collected)
	}
}

func TestTheLayersOfABrokenSendStayForADay(t *testing.T) {
	h := newHost(t)
	h.put(t, "a", noise(1, 20_000))
	s, b := newStore()
	b.Before = func(verb, key string) error {
		if verb == "put" && strings.Contains(key, snapshotsDir) {
			return errors.New("cut")
		}
		return nil
	}
	if _, err := h.send(t.Context(), s, "a", false); err == nil {
		t.Fatal("it was not cut")
	}
	early, err := s.Prune(t.Context())
	must(t, err)
	b.Advance(claimLife + 1)
	late, err := s.Prune(t.Context())
	must(t, err)
	if left, _ := b.List(t.Context(), ""); early != 0 || late == 0 || len(left) > 0 {
		t.Fatalf("freed %d bytes, and after a day %d, leaving %v", early, late, left)
	}
}

func TestAManifestThatCannotBeReadStopsAPrune(t *testing.T) {
	for text, cause := range map[string]string{"{": "is damaged", `{"format":2}`: "newer sbx"} {
		h := newHost(t)
		h.put(t, "a", noise(1, 20_000))
		s, b := newStore()
		sent(t, h, s, "a")
		must(t, b.Put(t.Context(), s.key(snapshotsDir+"a"), pack([]byte(text))))
		if freed, err := s.Prune(t.Context()); freed != 0 || err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("freed %d: %v", freed, err)
		}
	}
}

type lagging struct{ *testbucket.Bucket }

func (lagging) List(context.Context, string) ([]bucket.Object, error) { return nil, nil }

func TestAServerWhoseListingsLagIsRefused(t *testing.T) {
	s, b := newStore()
	if _, err := (Store{s.Place, lagging{b}}).Prune(t.Context()); err == nil || !strings.Contains(err.Error(), "does not list") {
		t.Fatal(err)
	}
}
