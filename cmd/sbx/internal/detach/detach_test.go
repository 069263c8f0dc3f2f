package detach

import (
	"flag"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The same cases at every run, unless the command line gives another seed.
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{Default: `Ctrl-\ d`, "Ctrl+A, D": "Ctrl-A D", "ctrl-p,ctrl-q": "Ctrl-P Ctrl-Q", "ctrl-]": "Ctrl-]", "none": ""} {
		if keys, err := Parse(text); err != nil || keys.String() != want {
			t.Errorf("%q gave %q, %v", text, keys, err)
		}
	}
	for _, text := range []string{"", "d", "ctrl-", "ctrl-[", "ctrl-1", "ctrl-a,", "ctrl-a,é", "alt-a", "ctrl-a,b,c,d,e"} {
		if keys, err := Parse(text); err == nil {
			t.Errorf("%q gave %q", text, keys)
		}
	}
}

// feed takes reads that are set apart by |.
func feed(reads string) (forwarded string, detached bool) {
	f := Filter{Keys: Keys("\x1cd")}
	for read := range strings.SplitSeq(reads, "|") {
		forward, detach := f.Feed([]byte(read))
		if forwarded += string(forward); detach {
			return forwarded, true
		}
	}
	return forwarded, false
}

func TestFilter(t *testing.T) {
	for _, c := range []struct {
		reads, want string
		detach      bool
	}{
		{"ls\r\x1cdrest", "ls\r", true},
		{"\x1c|d", "", true},
		{"\x1c|\x1c|d", "\x1cd", false},
		{"\x1c|\x0e", "\x1c\x0e", false},
		{"\x1b|\x1b[A", "\x1b\x1b[A", false},
		{"\x1b[27;5;92~|d", "", true},
		{"\x1b[92;5u|x", "\x1b[92;5ux", false},
		{"\x1b[92;133u|\x1b[92;5:3u|\x1b[57442;1:3u|\x1b[100;;100u", "\x1b[92;5:3u\x1b[57442;1:3u", true},
		{"\x1b[92;7u|d", "\x1b[92;7ud", false},
		{"\x1b[200~\x1cd\x1b[201~", "\x1b[200~\x1cd\x1b[201~", false},
		{"\x1b[200~a\x1b[2|01~|\x1c|d", "\x1b[200~a\x1b[201~", true},
	} {
		if got, detach := feed(c.reads); got != c.want || detach != c.detach {
			t.Errorf("%q gave %q, %v", c.reads, got, detach)
		}
	}
}

func TestAllElseGoesThroughUnchanged(t *testing.T) {
	pieces := []string{"d", "é", "\xff", "|", "\x1b", "[", "u", "~", ";", "1", "\x1cx", "\x1b[200~", "\x1b[201~", "\x1b[97;5u", "\x1b[99999999999999999999u"}
	rapid.Check(t, func(t *rapid.T) {
		reads := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "typed"), "")
		if got, detach := feed(reads); detach || got != strings.ReplaceAll(reads, "|", "") {
			t.Fatalf("got %q, %v", got, detach)
		}
	})
}
