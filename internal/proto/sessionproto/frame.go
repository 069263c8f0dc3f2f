package sessionproto

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// A Kind says what a frame of a session holds. A frame is its kind in one
// byte, its length in four big-endian bytes, and its payload. Unknown kinds are skipped.
type Kind byte

// From the client.
const (
	Stdin    Kind = 'i'
	StdinEOF Kind = 'z'
	Resize   Kind = 'w' // an api.TTY
	Signal   Kind = 's' // a name, such as INT
)

// To the client.
const (
	Stdout Kind = 'o'
	Stderr Kind = 'e'
	Taken  Kind = 't' // one Stdin frame has gone to the command
	Exit   Kind = 'x' // an api.Exit; the last frame
	Failed Kind = 'f' // an api.Error; the last frame
)

const (
	// MaxPayload is the most that one frame holds.
	MaxPayload = 64 << 10

	// Window is how many Stdin frames may await their Taken. A client that
	// keeps to it can signal a command that is not reading its input.
	Window = 16
)

// Frames is a connection that carries frames. One goroutine reads; any may write.
type Frames struct {
	in      *bufio.Reader
	payload []byte

	mu    sync.Mutex
	out   io.Writer
	frame []byte
}

func NewFrames(conn io.ReadWriter) *Frames {
	return &Frames{in: bufio.NewReader(conn), out: conn}
}

// Read gives the next frame. Its payload is good until the next call.
func (f *Frames) Read() (Kind, []byte, error) {
	var header [5]byte
	if _, err := io.ReadFull(f.in, header[:]); err != nil {
		return 0, nil, err
	}
	n := binary.BigEndian.Uint32(header[1:])
	if n > MaxPayload {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", n, MaxPayload)
	}
	if int(n) > cap(f.payload) {
		f.payload = make([]byte, n)
	}
	_, err := io.ReadFull(f.in, f.payload[:n])
	return Kind(header[0]), f.payload[:n], err
}

// Write sends one frame.
func (f *Frames) Write(kind Kind, payload []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.frame = binary.BigEndian.AppendUint32(append(f.frame[:0], byte(kind)), uint32(len(payload)))
	f.frame = append(f.frame, payload...)
	_, err := f.out.Write(f.frame)
	return err
}

// WriteJSON sends v as one frame.
func (f *Frames) WriteJSON(kind Kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return f.Write(kind, payload)
}

// Copy sends all of r in frames of one kind. before, if not nil, can hold each frame back.
func (f *Frames) Copy(kind Kind, r io.Reader, before func() error) error {
	buf := make([]byte, MaxPayload/2)
	for {
		n, readErr := r.Read(buf)
		if n > 0 {
			if before != nil {
				if err := before(); err != nil {
					return err
				}
			}
			if err := f.Write(kind, buf[:n]); err != nil {
				return err
			}
		}
		if readErr == io.EOF {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}
