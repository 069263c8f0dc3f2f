package termtext

// A Clip takes every write, and keeps the first Head and the last Tail bytes.
type Clip struct {
	Head, Tail int

	start, end []byte
	total      int64
}

func (b *Clip) Write(p []byte) (int, error) {
	b.total += int64(len(p))
	first := min(len(p), b.Head-len(b.start))
	b.start = append(b.start, p[:first]...)
	if b.end = append(b.end, p[max(first, len(p)-b.Tail):]...); len(b.end) > 2*b.Tail {
		b.end = append(b.end[:0], b.End()...)
	}
	return len(p), nil
}

// Start and End are what is kept. They do not overlap.
func (b *Clip) Start() []byte { return b.start }
func (b *Clip) End() []byte   { return b.end[max(len(b.end)-b.Tail, 0):] }

// Omitted is how many bytes came between the two.
func (b *Clip) Omitted() int64 { return b.total - int64(len(b.start)+len(b.End())) }
