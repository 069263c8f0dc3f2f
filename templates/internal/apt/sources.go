package apt

import "strings"

// A source is one suite of one repository of binary packages.
type source struct {
	uri        string
	suite      string
	components []string
	options    map[string]string // by lower-case name, such as signed-by
}

func lines(text string) []string {
	return strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n")
}

// parseList reads the one-line format of sources.list(5). Lines that it cannot
// use are skipped: they are the host's apt's to complain about.
func parseList(text string) []source {
	var sources []source
	for _, line := range lines(text) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 || words[0] != "deb" {
			continue
		}
		rest := strings.Join(words[1:], " ")
		options := map[string]string{}
		if bracketed, ok := strings.CutPrefix(rest, "["); ok {
			bracketed, rest, _ = strings.Cut(bracketed, "]")
			for option := range strings.FieldsSeq(bracketed) {
				name, value, _ := strings.Cut(option, "=")
				options[strings.ToLower(name)] = strings.Trim(value, `"`)
			}
		}
		if words = strings.Fields(rest); len(words) >= 3 {
			sources = append(sources, source{strings.Trim(words[0], `"`), words[1], words[2:], options})
		}
	}
	return sources
}

// parseDeb822 reads the format of .sources files.
func parseDeb822(text string) []source {
	var sources []source
	fields, last := map[string]string{}, ""
	for _, line := range append(lines(text), "") {
		switch {
		case strings.HasPrefix(line, "#"):
		case strings.TrimSpace(line) == "":
			sources = append(sources, expandStanza(fields)...)
			fields = map[string]string{}
		case line[0] == ' ' || line[0] == '\t':
			fields[last] = strings.TrimSpace(fields[last] + " " + strings.TrimSpace(line))
		default:
			name, value, _ := strings.Cut(line, ":")
			last = strings.ToLower(strings.TrimSpace(name))
			fields[last] = strings.TrimSpace(value)
		}
	}
	return sources
}

func expandStanza(fields map[string]string) []source {
	if isNo(fields["enabled"]) {
		return nil
	}
	var sources []source
	for kind := range strings.FieldsSeq(fields["types"]) {
		if kind != "deb" {
			continue
		}
		for uri := range strings.FieldsSeq(fields["uris"]) {
			for suite := range strings.FieldsSeq(fields["suites"]) {
				sources = append(sources, source{uri, suite, strings.Fields(fields["components"]), fields})
			}
		}
	}
	return sources
}

// isNo knows apt's spellings of false.
func isNo(value string) bool {
	switch strings.ToLower(value) {
	case "no", "false", "off", "0", "without", "disable":
		return true
	}
	return false
}
