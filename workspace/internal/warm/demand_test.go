package warm

import (
	"testing"
	"time"
)

func TestThePoolWantsTheLatestBasesThatWereAskedForTwice(t *testing.T) {
	// Each letter is a create, a second after the last. A dot is a long wait.
	for creates, want := range map[string]string{
		"a": "", "aa": "a", "abab": "ba", "aabcdefg": "a", "aabbccddee": "edcb", "aabbccddeea": "aedc", "a.a": "", "aa.bb": "b", "aa.": "",
	} {
		var d demand
		now := time.Now()
		for _, key := range creates {
			if now = now.Add(time.Second); key == '.' {
				now = now.Add(1000 * unusedAfter)
			} else {
				d.note(Source{key: string(key)}, now)
			}
		}
		got := ""
		for _, r := range d.wanted(now) {
			got += r.key
		}
		if got != want {
			t.Errorf("after %q it wants %q, not %q", creates, got, want)
		}
	}
}
