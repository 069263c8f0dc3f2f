package sessionproto

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"sbx/pkg/api"
)

func TestAnyArgumentsSurviveAFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var want, got api.Argv
		for _, arg := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "argv") {
			want = append(want, string(arg))
		}
		frames := NewFrames(new(bytes.Buffer))
		if err := frames.WriteJSON(Stdout, want); err != nil {
			t.Fatal(err)
		}
		kind, payload, err := frames.Read()
		if err != nil || kind != Stdout || json.Unmarshal(payload, &got) != nil || !slices.Equal(got, want) {
			t.Fatalf("%q came back as %q, %v", want, got, err)
		}
	})
}

func TestAnOversizeFrameIsRefused(t *testing.T) {
	frames := NewFrames(new(bytes.Buffer))
	if err := frames.Write(Stdin, make([]byte, MaxPayload+1)); err != nil {
		t.Fatal(err)
	}
	if _, _, err := frames.Read(); err == nil {
		t.Error("it was read")
	}
}
