package pty

import (
	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/marshal"
)

// A termiosForm is one of the structs that have carried a terminal's settings over the years.
type termiosForm struct {
	size   int
	encode func(linux.KernelTermios) []byte
	// decode keeps from the present settings what the struct has no room for.
	decode func(present linux.KernelTermios, data []byte) linux.KernelTermios
}

// The newest struct is the kernel's own. The one before lacks the two speeds at its end.
var termios2, termios = prefixForm(0), prefixForm(8)

func prefixForm(missing int) *termiosForm {
	size := new(linux.KernelTermios).SizeBytes() - missing
	return &termiosForm{
		size:   size,
		encode: func(settings linux.KernelTermios) []byte { return marshal.Marshal(&settings)[:size] },
		decode: func(settings linux.KernelTermios, data []byte) linux.KernelTermios {
			whole := marshal.Marshal(&settings)
			copy(whole, data)
			settings.UnmarshalBytes(whole)
			return withSpeeds(settings)
		},
	}
}

// termio, the oldest, has half of each word of flags, and eight control characters.
var termio = &termiosForm{
	size: 18,
	encode: func(settings linux.KernelTermios) (data []byte) {
		for _, word := range flagWords(&settings) {
			data = hostarch.ByteOrder.AppendUint16(data, uint16(*word))
		}
		return append(append(append(data, settings.LineDiscipline), settings.ControlCharacters[:8]...), 0)
	},
	decode: func(settings linux.KernelTermios, data []byte) linux.KernelTermios {
		for i, word := range flagWords(&settings) {
			*word = *word&^0xffff | uint32(hostarch.ByteOrder.Uint16(data[2*i:]))
		}
		settings.LineDiscipline = data[8]
		copy(settings.ControlCharacters[:8], data[9:])
		return withSpeeds(settings)
	},
}

func flagWords(t *linux.KernelTermios) []*uint32 {
	return []*uint32{&t.InputFlags, &t.OutputFlags, &t.ControlFlags, &t.LocalFlags}
}

// withSpeeds makes the speeds agree with their codes in the flags.
func withSpeeds(t linux.KernelTermios) linux.KernelTermios {
	speed := func(code, given uint32) uint32 {
		switch {
		case code == unix.BOTHER:
			return given
		case code&unix.CBAUDEX != 0:
			return [...]uint32{0, 57600, 115200, 230400, 460800, 500000, 576000, 921600, 1000000, 1152000, 1500000, 2000000, 2500000, 3000000, 3500000, 4000000}[code&0xf]
		}
		return [...]uint32{0, 50, 75, 110, 134, 150, 200, 300, 600, 1200, 1800, 2400, 4800, 9600, 19200, 38400}[code]
	}
	t.OutputSpeed = speed(t.ControlFlags&unix.CBAUD, t.OutputSpeed)
	if code := t.ControlFlags >> unix.IBSHIFT & unix.CBAUD; code == 0 {
		t.InputSpeed = t.OutputSpeed
	} else {
		t.InputSpeed = speed(code, t.InputSpeed)
	}
	return t
}

// gettingForm is nil unless the request reads the settings.
func gettingForm(command uint32) *termiosForm {
	switch command {
	case linux.TCGETS2:
		return termios2
	case linux.TCGETS:
		return termios
	case unix.TCGETA:
		return termio
	}
	return nil
}

// settingForm is nil unless the request changes the settings. Some discard the input first.
func settingForm(command uint32) (form *termiosForm, flush bool) {
	switch command {
	case linux.TCSETS2, linux.TCSETSW2, linux.TCSETSF2:
		form = termios2
	case linux.TCSETS, linux.TCSETSW, linux.TCSETSF:
		form = termios
	case unix.TCSETA, unix.TCSETAW, unix.TCSETAF:
		form = termio
	}
	return form, command == linux.TCSETSF2 || command == linux.TCSETSF || command == unix.TCSETAF
}
