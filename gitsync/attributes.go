package gitsync

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/gitattributes"
)

const (
	maxAttributes = 1 << 20 // bytes of one file
	maxRules      = 2000    // that apply in one directory; each is tried on each file
	// A larger file keeps its line ends, which git still takes for unchanged.
	maxConverted = 64 << 20
)

// attributes decide whether a file is in LFS, and whether it gets CRLF, as a
// Windows script does even on Linux. Each is "" while no rule has set it.
type attributes struct{ text, eol, filter string }

type rule struct {
	pattern gitattributes.Pattern
	attributes
}

// parseRules reads the .gitattributes of dir, which is "" or ends in a slash.
func parseRules(dir, text string) (rules []rule) {
	domain := strings.FieldsFunc(dir, func(r rune) bool { return r == '/' })
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		words := strings.Fields(line)
		// A pattern with an empty part matches no file, and makes go-git panic.
		if len(words) < 2 || strings.ContainsAny(words[0][:1], `#!"`) || strings.HasPrefix(words[0], "[attr]") || strings.Contains(words[0]+"/", "//") {
			continue
		}
		r := rule{pattern: gitattributes.ParsePattern(words[0], domain)}
		for _, word := range words[1:] {
			switch word {
			case "binary":
				r.text = "-text"
			case "text", "-text", "!text", "text=auto":
				r.text = word
			case "eol=crlf", "eol=lf", "-eol", "!eol":
				r.eol = word
			default:
				if strings.HasPrefix(strings.TrimLeft(word, "-!")+"=", "filter=") {
					r.filter = word
				}
			}
		}
		if r.attributes != (attributes{}) {
			rules = append(rules, r)
		}
	}
	return rules
}

func attributesOf(path string, rules []rule) (all attributes) {
	if len(rules) == 0 {
		return all
	}
	parts := strings.Split(path, "/")
	for _, r := range rules {
		if r.pattern.Match(parts) {
			all = attributes{cmp.Or(r.text, all.text), cmp.Or(r.eol, all.eol), cmp.Or(r.filter, all.filter)}
		}
	}
	return all
}

func (e attributes) lfs() bool { return e.filter == "filter=lfs" }

func (e attributes) crlf() bool { return e.eol == "eol=crlf" && e.text != "-text" }

func (e attributes) convert(content []byte) []byte {
	if e.text == "text=auto" && looksBinary(content) {
		return content
	}
	content = bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	return bytes.ReplaceAll(content, []byte("\n"), []byte("\r\n"))
}

// looksBinary holds for what git leaves alone under text=auto.
func looksBinary(content []byte) bool {
	control := 0
	for _, c := range bytes.TrimSuffix(content, []byte("\x1a")) {
		if c == 0 || c == '\r' {
			return true
		}
		if c == 0x7f || c < ' ' && !strings.ContainsRune("\n\b\t\x1b\f", rune(c)) {
			control++
		}
	}
	return control > (len(content)-control-bytes.Count(content, []byte("\n")))/128
}
