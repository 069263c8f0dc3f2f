package hostgit

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/go-git/go-git/v5/plumbing"
)

// ErrMissing means that the repository has no such object, and ErrAmbiguous that it has several.
var (
	ErrMissing   = errors.New("is missing")
	ErrAmbiguous = errors.New("is ambiguous")
)

// A Header describes an object.
type Header struct {
	Hash plumbing.Hash
	Type plumbing.ObjectType
	Size int64
}

// A batch is a running git cat-file, which reads any pack in little memory.
type batch struct {
	in  io.WriteCloser
	out *bufio.Reader
}

func (g Git) startBatch(ctx context.Context, args ...string) (*batch, error) {
	cmd := g.Command(ctx, append([]string{"cat-file"}, args...)...)
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = cmd.Wait() }) // its readers have seen how it went
	return &batch{in, bufio.NewReaderSize(out, 64<<10)}, nil
}

func (b *batch) header() (Header, error) {
	line, err := b.out.ReadString('\n')
	if err != nil {
		return Header{}, fmt.Errorf("git cannot read an object: %w", err)
	}
	words := strings.Fields(line)
	switch {
	case len(words) == 2 && words[1] == "ambiguous":
		return Header{}, fmt.Errorf("%s %w", words[0], ErrAmbiguous)
	case len(words) != 3:
		return Header{}, fmt.Errorf("%.40s %w", line[:len(line)-1], ErrMissing)
	}
	h := Header{Hash: plumbing.NewHash(words[0])}
	if h.Type, err = plumbing.ParseObjectType(words[1]); err == nil {
		h.Size, err = strconv.ParseInt(words[2], 10, 64)
	}
	return h, err
}

// content passes an object's bytes to use, and skips what that leaves.
func (b *batch) content(h Header, use func(io.Reader) error) error {
	body := &io.LimitedReader{R: b.out, N: h.Size}
	if err := use(body); err != nil {
		return err
	}
	_, err := b.out.Discard(int(body.N) + 1)
	return err
}

// Objects reads a repository's objects one at a time, until its context ends.
type Objects struct {
	mu              sync.Mutex
	headers, bodies func() (*batch, error)
}

// Objects starts no process before one is needed.
func (g Git) Objects(ctx context.Context) *Objects {
	lazy := func(mode string) func() (*batch, error) {
		return sync.OnceValues(func() (*batch, error) { return g.startBatch(ctx, mode) })
	}
	return &Objects{headers: lazy("--batch-check"), bodies: lazy("--batch")}
}

func ask(start func() (*batch, error), name string) (*batch, Header, error) {
	b, err := start()
	if err == nil {
		_, err = io.WriteString(b.in, name+"\n")
	}
	if err != nil {
		return nil, Header{}, err
	}
	h, err := b.header()
	return b, h, err
}

// Stat describes an object. Its name is a hash, perhaps short or with a suffix such as ^{commit}.
func (o *Objects) Stat(name string) (Header, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, h, err := ask(o.headers, name)
	return h, err
}

// Read gives an object, cut off after limit bytes. The header has its whole size.
func (o *Objects) Read(name string, limit int64) (h Header, data []byte, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	b, h, err := ask(o.bodies, name)
	if err != nil {
		return h, nil, err
	}
	data = make([]byte, min(h.Size, limit))
	return h, data, b.content(h, func(r io.Reader) error {
		_, err := io.ReadFull(r, data)
		return err
	})
}

// A Stream gives many objects in a set order, with git working ahead of its reader.
type Stream struct{ b *batch }

// Stream lasts until ctx ends.
func (g Git) Stream(ctx context.Context, hashes []plumbing.Hash) (Stream, error) {
	b, err := g.startBatch(ctx, "--batch", "--buffer")
	if err != nil {
		return Stream{}, err
	}
	go func() {
		defer b.in.Close()
		w := bufio.NewWriter(b.in)
		for _, hash := range hashes {
			fmt.Fprintln(w, hash)
		}
		_ = w.Flush() // the reader finds out
	}()
	return Stream{b}, nil
}

// Next passes the next object to use.
func (s Stream) Next(use func(Header, io.Reader) error) error {
	h, err := s.b.header()
	if err != nil {
		return err
	}
	return s.b.content(h, func(r io.Reader) error { return use(h, r) })
}
