package apt

import (
	"os"
	"os/exec"
	"regexp"
)

// pythonAptTemplate is on every Ubuntu, whose own sources name no mirror of Debian.
const pythonAptTemplate = "/usr/share/python-apt/templates/Debian.info"

// defaultMirror is how mmdebstrap's script and that template name Debian's own address.
var defaultMirror = regexp.MustCompile(`(?m)^(?:\s*my \$mirror\s*= '|BaseURI: )(https?://[^'\s]+/debian)\b`)

// defaultMirrors reads the first of the host's tools that has a default. An old mmdebstrap cannot be asked for it.
func defaultMirrors() []mirror {
	script, _ := exec.LookPath("mmdebstrap")
	for _, path := range []string{script, pythonAptTemplate} {
		text, _ := os.ReadFile(path)
		if mirrors := mirrorsIn(text); mirrors != nil {
			return mirrors
		}
	}
	return nil
}

func mirrorsIn(text []byte) (mirrors []mirror) {
	found := defaultMirror.FindSubmatch(text)
	if found == nil {
		return nil
	}
	for _, pocket := range [][2]string{{"", ""}, {"", "-updates"}, {"-security", "-security"}} {
		if u, ok := parseURL(string(found[1]) + pocket[0]); ok {
			mirrors = append(mirrors, mirror{url: u, suite: Release + pocket[1]})
		}
	}
	return mirrors
}
