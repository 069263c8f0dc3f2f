// Package units reads and writes sizes and durations as people type them.
package units

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode"

	"sbx/internal/base/problem"
)

const (
	KiB int64 = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// ParseSize reads 512m, 2G, 2GB, "1.5 GiB" and the like. Every unit is a
// power of 1024, as memory is sold and as Docker and QEMU read them.
func ParseSize(text string) (int64, error) {
	number, unit := splitNumber(strings.TrimSpace(text))
	unit = strings.ToLower(strings.TrimSpace(unit))
	value, ok := decimal(number)
	if ok && unit == "" {
		return 0, problem.New(problem.Invalid, "the size %q has no unit", text).Next("write %[1]sM or %[1]sG", number)
	}
	factor := sizeFactor(unit)
	if !ok || factor == 0 {
		return 0, problem.New(problem.Invalid, "%q is not a size", text).Next("write it like 512M, 2G or 1.5GiB")
	}
	bytes, ok := scale(value, factor)
	if !ok {
		return 0, problem.New(problem.Invalid, "the size %q is too large", text).Next("write it like 512M, 2G or 1.5GiB")
	}
	return bytes, nil
}

func sizeFactor(unit string) int64 {
	if unit == "b" {
		return 1
	}
	for i, prefix := range []string{"k", "m", "g", "t"} {
		switch unit {
		case prefix, prefix + "b", prefix + "i", prefix + "ib":
			return KiB << (10 * i)
		}
	}
	return 0
}

// FormatSize writes a size to one decimal, in a form that ParseSize reads.
func FormatSize(bytes int64) string {
	if bytes < KiB {
		return fmt.Sprintf("%dB", bytes)
	}
	value, unit := float64(bytes)/float64(KiB), 0
	for ; value >= 1024 && unit < 3; unit++ {
		value /= 1024
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + "KMGT"[unit:unit+1]
}

func splitNumber(text string) (number, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool { return r == '.' || r < unicode.MaxASCII && unicode.IsDigit(r) })
	return text[:len(text)-len(rest)], rest
}

// decimal reads digits with an optional point, exactly.
func decimal(number string) (*big.Rat, bool) {
	if len(number) > 40 {
		return nil, false
	}
	return new(big.Rat).SetString(number)
}

// scale multiplies and rounds down. It reports whether the result fits.
func scale(value *big.Rat, factor int64) (int64, bool) {
	n := new(big.Int).Mul(value.Num(), big.NewInt(factor))
	n.Quo(n, value.Denom())
	return n.Int64(), n.IsInt64()
}
