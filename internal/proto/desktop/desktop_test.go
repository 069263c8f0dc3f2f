package desktop

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"sbx/internal/base/problem"
)

// fakeTools gives a PATH whose xdotool prints its arguments, on a screen of 1024 by 768.
func fakeTools(t *testing.T) string {
	dir := t.TempDir()
	script := `#!/bin/sh
case $1 in
getdisplaygeometry) echo 1024 768 ;;
key) if [ "$3" = nokey ]; then echo "No such key name"; else printf '[%s]' "$3" >&3; fi ;;
*) printf '[%s]' "$@" ;;
esac
`
	if err := os.WriteFile(filepath.Join(dir, "xdotool"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	return dir
}

func run(path string, argv []string) (string, int) {
	cmd := exec.Command("/bin/sh", append([]string{"-c", `exec "$@" 3>&1`, "sh"}, argv...)...)
	cmd.Env = []string{"PATH=" + path}
	out, _ := cmd.CombinedOutput()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestCommands(t *testing.T) {
	path := fakeTools(t)
	expect := func(want string, wantCode int) func([]string, error) {
		return func(argv []string, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			if out, code := run(path, argv); out != want || code != wantCode {
				t.Errorf("got %q and exit code %d, want %q and %d", out, code, want, wantCode)
			}
		}
	}
	expect("[mousemove][0][767][click][--repeat][2][--delay][50][3]", 0)(Click(0, 767, "right", 2))
	expect("1024,5 is not on the screen, which is 1024 by 768 pixels\n", 1)(Click(1024, 5, "", 1))
	expect("[mousemove][1][2][click][--repeat][3][--delay][20][5]", 0)(Scroll(1, 2, "down", 3))
	expect("[type][--delay][12][--][-a\rb\r]", 0)(Type("-a\r\nb\n"))
	const typed = "[type][--delay][12][--]"
	expect("[keydown][shift]"+typed+"[ÉЖ][keyup][shift]"+typed+"[Aé][keydown][shift]"+typed+"[Ü][keyup][shift]", 0)(Type("ÉЖAéÜ"))
	expect("[ctrl+a][A][Return][F5][ctrl+plus][U2f][Page_Down][XF86Back]", 0)(Key("Ctrl+A A ENTER f5 ctrl++ / page_down XF86Back"))
	expect("nokey cannot be pressed: No such key name\n", 1)(Key("nokey a"))
	expect("this workspace has no desktop: scrot is not installed\n", CodeMissing)(Screenshot(), nil)
}

func TestBadInputIsRefused(t *testing.T) {
	refused := func(argv []string, err error) {
		t.Helper()
		if !problem.Is(err, problem.Invalid) {
			t.Errorf("got %q, %v", argv, err)
		}
	}
	refused(Click(-1, 0, "", 1))
	refused(Click(0, 0, "fourth", 1))
	refused(Click(0, 0, "", 0))
	refused(Scroll(0, 0, "", 1))
	refused(Scroll(0, 0, "up", MaxRepeat+1))
	refused(Type(""))
	refused(Type("a\x00"))
	refused(Type(strings.Repeat("a", MaxText+1)))
	for _, keys := range []string{"", "ctrl+", "--window", "$(id)"} {
		refused(Key(keys))
	}
}

func TestTypedTextArrivesAsItIs(t *testing.T) {
	path := fakeTools(t)
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching("[ -~é✓\t]{1,30}").Draw(t, "text")
		argv, err := Type(text)
		if err != nil {
			t.Fatal(err)
		}
		if out, _ := run(path, argv); out != "[type][--delay][12][--]["+text+"]" {
			t.Fatalf("xdotool got %q", out)
		}
	})
}
