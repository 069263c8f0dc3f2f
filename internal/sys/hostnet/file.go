package hostnet

import (
	"bytes"
	"os"
	"strings"
)

// maxSetting leaves room for a hosts file that is used as a block list.
const maxSetting = 32 << 20

// readSetting gives the content of a regular file. One that cannot be read
// counts as empty, as it does for the programs that it configures.
func readSetting(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxSetting {
		return nil
	}
	data, _ := os.ReadFile(path)
	return bytes.TrimPrefix(data, []byte("\ufeff"))
}

// eachLine passes on the words of each line that has at least two before its comment.
func eachLine(path string, use func(first string, rest []string)) {
	for line := range strings.Lines(string(readSetting(path))) {
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		if words := strings.Fields(line); len(words) > 1 {
			use(words[0], words[1:])
		}
	}
}
