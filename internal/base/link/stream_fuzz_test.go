package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"testing"
)

// FuzzStream checks that whatever a guest puts into a frame, the next one is found.
func FuzzStream(f *testing.F) {
	f.Add([]byte("frame"), []byte{})
	f.Add(bytes.Repeat([]byte{0xff}, 100), []byte("\xff\xff\xff\xffcut off"))
	f.Fuzz(func(t *testing.T, first, tail []byte) {
		const room = 64
		stream := append(binary.BigEndian.AppendUint32(nil, uint32(len(first))), first...)
		stream = append(append(stream, "\x00\x00\x00\x04next"...), tail...)
		l, frame := &Stream{in: bufio.NewReader(bytes.NewReader(stream))}, make([]byte, room)
		for _, want := range [][]byte{first, []byte("next")} {
			if len(want) > room {
				continue
			}
			if n, err := l.Read(frame); err != nil || !bytes.Equal(frame[:n], want) {
				t.Fatalf("got %q, %v; want %q", frame[:n], err, want)
			}
		}
		for err := error(nil); err == nil; {
			_, err = l.Read(frame)
		}
	})
}
