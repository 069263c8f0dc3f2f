// Package clip keeps the two ends of output that may be of any length.
package clip

// A Buffer takes every write, and keeps the first Head and the last Tail bytes.
type Buffer struct {
	Head, Tail int

	start, end []byte
	total      int64
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.total += int64(len(p))
	first := min(len(p), b.Head-len(b.start))
	b.start = append(b.start, p[:first]...)
	if b.end = append(b.end, p[max(first, len(p)-b.Tail):]...); len(b.end) > 2*b.Tail {
		b.end = append(b.end[:0], b.End()...)
	}
	return len(p), nil
}

// Start and End are what is kept. They do not overlap.
func (b *Buffer) Start() []byte { return b.start }
func (b *Buffer) End() []byte   { return b.end[max(len(b.end)-b.Tail, 0):] }

// Omitted is how many bytes came between the two.
func (b *Buffer) Omitted() int64 { return b.total - int64(len(b.start)+len(b.End())) }
