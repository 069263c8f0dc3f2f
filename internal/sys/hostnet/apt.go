package hostnet

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// AptProxies holds apt's proxy settings, such as acquire::http::proxy, by
// their names in lower case.
type AptProxies map[string]string

// AptProxies reads apt's configuration in apt's order. Asking apt-config
// would add a process to every resume.
func (h Host) AptProxies() AptProxies {
	files := []string{h.getenv("APT_CONFIG")}
	parts := h.path("/etc/apt/apt.conf.d")
	entries, _ := os.ReadDir(parts) // not every host has apt
	for _, entry := range entries {
		name := entry.Name()
		if ext := filepath.Ext(name); (ext == "" || ext == ".conf") && !strings.HasSuffix(name, "~") {
			files = append(files, filepath.Join(parts, name))
		}
	}
	settings := AptProxies{}
	for _, file := range append(files, h.path("/etc/apt/apt.conf")) {
		settings.parse(string(readSetting(file)))
	}
	return settings
}

// Any reports whether a setting names a proxy.
func (a AptProxies) Any() bool {
	for _, value := range a {
		if !aptDirect(value) {
			return true
		}
	}
	return false
}

// Route is the way that apt would take. It asks otherwise where apt would
// consult the environment.
func (a AptProxies) Route(otherwise Route) Route {
	return func(target *url.URL) (*url.URL, error) {
		own, shared := "acquire::"+target.Scheme+"::proxy", "acquire::http::proxy"
		host := "::" + strings.ToLower(target.Hostname())
		for _, name := range []string{own + host, shared + host, own, shared} {
			switch value := a[name]; {
			case value == "":
			case aptDirect(value):
				return nil, nil
			default:
				return parseProxy(value, "apt setting "+name)
			}
		}
		return otherwise(target)
	}
}

func aptDirect(value string) bool {
	return value == "" || strings.EqualFold(value, "direct") || strings.EqualFold(value, "false")
}

// parse reads both `A::B "value";` and `A { B "value"; };`.
func (a AptProxies) parse(text string) {
	var scopes, words []string
	for text != "" {
		switch c := text[0]; {
		case c == '#' || strings.HasPrefix(text, "//"):
			_, text, _ = strings.Cut(text, "\n")
		case strings.HasPrefix(text, "/*"):
			_, text, _ = strings.Cut(text[2:], "*/")
		case c == '"':
			var word string
			word, text, _ = strings.Cut(text[1:], `"`)
			words = append(words, word)
		case c == '{':
			scopes = append(scopes, strings.Join(words, ""))
			words, text = nil, text[1:]
		case c == ';' || c == '}':
			if len(words) == 2 {
				a.set(strings.Join(append(scopes, words[0]), "::"), words[1])
			}
			if c == '}' && len(scopes) > 0 {
				scopes = scopes[:len(scopes)-1]
			}
			words, text = nil, text[1:]
		case c <= ' ':
			text = text[1:]
		default:
			end := strings.IndexAny(text, " \t\r\n\"{};")
			if end < 0 {
				return
			}
			words, text = append(words, text[:end]), text[end:]
		}
	}
}

func (a AptProxies) set(name, value string) {
	name = strings.ToLower(name)
	for _, prefix := range []string{"acquire::http::proxy", "acquire::https::proxy"} {
		if name == prefix || strings.HasPrefix(name, prefix+"::") {
			a[name] = value
		}
	}
}
