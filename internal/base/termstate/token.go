package termstate

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
)

// command gives a control sequence without its numbers, as "?h" for ESC [ ? 2 5 h. It is empty for other tokens.
func (t Token) command() string {
	if t.kind != csi {
		return ""
	}
	var name [4]byte
	n := 0
	for _, b := range t.Bytes[2:] {
		if (b < '0' || b > ';') && n < len(name) {
			name[n], n = b, n+1
		}
	}
	return string(name[:n])
}

// numbers gives a control sequence's parameters. There are at least two, and one that is left out is 0.
func (t Token) numbers() (all []int) {
	for field := range bytes.SplitSeq(bytes.TrimFunc(t.Bytes, func(r rune) bool { return r < '0' || r > ';' }), []byte(";")) {
		n, _ := strconv.ParseUint(string(field), 10, 16)
		all = append(all, int(n))
	}
	if len(all) == 1 {
		all = append(all, 0)
	}
	return all
}

func (t Token) is(sequence string) bool { return string(t.Bytes) == sequence }

func (t Token) begins(prefixes ...string) bool {
	for _, prefix := range prefixes {
		if len(t.Bytes) >= len(prefix) && string(t.Bytes[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}

// IsQuery says that a terminal would answer, as if its user had typed.
func (t Token) IsQuery() bool {
	switch t.command() {
	case "c", ">c", "=c", "n", "?n", "$p", "?$p", ">q", "?u", "?m", "?S", "x":
		return true
	case "t":
		return t.numbers()[0] >= 11 && t.numbers()[0] <= 21
	}
	return t.kind == escape && t.is("\x1bZ") ||
		t.kind == str && (t.begins("\x1bP+q", "\x1bP$q") || t.begins("\x1b]") && bytes.HasSuffix(bytes.TrimRight(t.Bytes, "\a\x1b\\"), []byte(";?")))
}

// Answer stands in for a terminal of so many rows, for the queries that programs will not go on without.
func (t Token) Answer(rows int) string {
	switch {
	case t.is("\x1b[c"), t.is("\x1b[0c"):
		return "\x1b[?62;22c"
	case t.is("\x1b[5n"):
		return "\x1b[0n"
	case t.is("\x1b[6n"):
		return fmt.Sprintf("\x1b[%d;1R", rows)
	}
	return ""
}

// IsText says that the token is no sequence. It may still hold control characters.
func (t Token) IsText() bool { return t.kind == text }

// IsStyle says that the token only chooses colours and the like.
func (t Token) IsStyle() bool { return t.command() == "m" }

// draws says that a sequence can be sent again, with no other effect than on what is shown.
func (t Token) draws() bool {
	switch t.kind {
	case escape:
		return strings.IndexByte("78DEM()", t.Bytes[1]) >= 0
	case csi:
		name := t.command()
		return len(name) == 1 && strings.Contains("@ABCDEFGHIJKLMPSTXZ`abdefmrsu", name)
	case str: // titles and links
		return t.begins("\x1b]0;", "\x1b]1;", "\x1b]2;", "\x1b]8;") && bytes.IndexByte(t.Bytes, '\n') < 0 && !t.IsQuery()
	}
	return false
}
