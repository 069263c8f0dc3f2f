// Package desktop builds the commands that see and drive a workspace's desktop.
//
// Each is an argv to run as the workspace's user. In the desktop template it
// first starts the desktop, if that is not running. In another image it needs
// scrot, xdotool and an X server at $DISPLAY. Its arguments never meet a shell's parser.
package desktop

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"sbx/internal/base/problem"
)

// CodeMissing is the exit code of a command in a workspace that has no desktop.
const CodeMissing = 127

const (
	// MaxText is the most characters that [Type] takes.
	MaxText = 10_000
	// MaxRepeat is the most clicks, keys or notches of the wheel in one command.
	MaxRepeat = 100
	// maxCoordinate is X's own limit.
	maxCoordinate = 1<<15 - 1
)

// inDesktop runs script once there is a display, with args as its "$@".
func inDesktop(needs, script string, args ...string) []string {
	prelude := `command -v "$0" >/dev/null || { echo "this workspace has no desktop: $0 is not installed" >&2; exit 127; }
export DISPLAY="${DISPLAY:-:0}"
if command -v sbx-desktop >/dev/null; then sbx-desktop start >&2 || exit 1; fi
`
	return append([]string{"/bin/sh", "-c", prelude + script, needs}, args...)
}

// Screenshot writes the screen, with the pointer, to standard output as a PNG.
func Screenshot() []string {
	return inDesktop("scrot", `dir=$(mktemp -d) || exit 1
trap 'rm -rf "$dir"' EXIT
scrot --pointer "$dir/screen.png" && cat "$dir/screen.png"`)
}

// Viewer starts a web server that shows the desktop, and prints its port and its password on a line.
func Viewer() []string { return inDesktop("sbx-desktop", "exec sbx-desktop view") }

// at runs xdotool with the pointer at a point. X would move a point that is off the screen to its edge, and click there.
func at(x, y int, action ...string) ([]string, error) {
	if min(x, y) < 0 || max(x, y) > maxCoordinate {
		return nil, problem.New(problem.Invalid, "%d,%d is not on the screen", x, y).Next("count pixels from the top left corner of a screenshot")
	}
	return inDesktop("xdotool", `size=$(xdotool getdisplaygeometry) || exit 1
if [ "$1" -ge "${size% *}" ] || [ "$2" -ge "${size#* }" ]; then
	echo "$1,$2 is not on the screen, which is ${size% *} by ${size#* } pixels" >&2
	exit 1
fi
exec xdotool mousemove "$@"`, append([]string{strconv.Itoa(x), strconv.Itoa(y)}, action...)...), nil
}

func checkRepeat(n int, what string) error {
	if n < 1 || n > MaxRepeat {
		return problem.New(problem.Invalid, "%d is no number of %s", n, what).Next("use 1 to %d", MaxRepeat)
	}
	return nil
}

// Click clicks count times at a point. The button is left, middle or right; empty means left.
func Click(x, y int, button string, count int) ([]string, error) {
	number, ok := map[string]string{"": "1", "left": "1", "middle": "2", "right": "3"}[button]
	if !ok {
		return nil, problem.New(problem.Invalid, "there is no button %.40q", button).Next("use left, middle or right")
	}
	if err := checkRepeat(count, "clicks"); err != nil {
		return nil, err
	}
	return at(x, y, "click", "--repeat", strconv.Itoa(count), "--delay", "50", number)
}

// Scroll turns the wheel by notches at a point. The direction is up, down, left or right.
func Scroll(x, y int, direction string, notches int) ([]string, error) {
	number, ok := map[string]string{"up": "4", "down": "5", "left": "6", "right": "7"}[direction]
	if !ok {
		return nil, problem.New(problem.Invalid, "there is no direction %.40q", direction).Next("use up, down, left or right")
	}
	if err := checkRepeat(notches, "notches"); err != nil {
		return nil, err
	}
	return at(x, y, "click", "--repeat", strconv.Itoa(notches), "--delay", "20", number)
}

// Type types text into the window that has the focus. A line break is the Return key.
func Type(text string) ([]string, error) {
	switch {
	case text == "" || strings.ContainsRune(text, 0) || !utf8.ValidString(text):
		return nil, problem.New(problem.Invalid, "%.40q cannot be typed", text).Next("give some text, in UTF-8 and with no NUL")
	case utf8.RuneCountInString(text) > MaxText:
		return nil, problem.New(problem.Invalid, "more than %d characters are too many to type", MaxText).Next("type it in parts, or write it to a file")
	}
	// xdotool sends a line feed as a key of that name, which browsers ignore, and a carriage return as Return.
	text = strings.NewReplacer("\r\n", "\r", "\n", "\r").Replace(text)
	// The parts take turns: without Shift, and with it.
	parts := []string{""}
	for _, r := range text {
		if needsShift(r) != (len(parts)%2 == 0) {
			parts = append(parts, "")
		}
		parts[len(parts)-1] += string(r)
	}
	return inDesktop("xdotool", `export LC_ALL=C.UTF-8
[ -z "$1" ] || xdotool type --delay 12 -- "$1" || exit
while [ $# -gt 1 ]; do
	xdotool keydown shift type --delay 12 -- "$2"
	typed=$?
	xdotool keyup shift && [ $typed = 0 ] && shift 2 || exit
	[ -z "$1" ] || xdotool type --delay 12 -- "$1" || exit
done`, parts...), nil
}

// needsShift is true of a capital that the keyboard lacks. xdotool puts it on a spare key, of which X makes the small letter.
func needsShift(r rune) bool { return r > unicode.MaxASCII && unicode.IsUpper(r) }

// Key presses keys such as "enter" or "ctrl+shift+t". Spaces part those that are pressed one after another.
// A name is X's, or a usual one in any case.
func Key(keys string) ([]string, error) {
	chords := strings.Fields(keys)
	if err := checkRepeat(len(chords), "keys"); err != nil {
		return nil, err
	}
	for i, chord := range chords {
		if front, ok := strings.CutSuffix(chord, "+"); ok && (front == "" || strings.HasSuffix(front, "+")) {
			chord = front + "plus"
		}
		names := strings.Split(chord, "+")
		for j, name := range names {
			if names[j] = keysym(name, len(names) > 1); names[j] == "" {
				return nil, problem.New(problem.Invalid, "%.40q is not a key", chord).Next("use a name such as enter, F5 or ctrl+shift+t")
			}
		}
		chords[i] = strings.Join(names, "+")
	}
	// xdotool only warns of a name that it does not know. One key for each call keeps a name from being taken for a command of its own.
	return inDesktop("xdotool", `for key; do
	said=$(xdotool key -- "$key" 2>&1) && [ -z "$said" ] || { echo "$key cannot be pressed: ${said%%
*}" >&2; exit 1; }
done`, chords...), nil
}

// keysym gives X's name for a key, or nothing for what cannot be one.
func keysym(name string, inChord bool) string {
	lower := strings.ToLower(name)
	if r, size := utf8.DecodeRuneInString(name); size == len(name) && r > ' ' && r != utf8.RuneError {
		switch {
		case r >= 'A' && r <= 'Z' && inChord:
			return lower // ctrl+A is not meant to hold shift
		case r >= '0' && r <= '9', r >= 'a' && r <= 'z', r >= 'A' && r <= 'Z':
			return name
		case needsShift(r) && !inChord:
			return "shift+U" + strconv.FormatInt(int64(r), 16)
		}
		return "U" + strconv.FormatInt(int64(r), 16)
	}
	if known, ok := usualNames()[strings.ReplaceAll(lower, "_", "")]; ok {
		return known
	}
	if regexp.MustCompile(`^f\d\d?$`).MatchString(lower) {
		return strings.ToUpper(name)
	}
	if regexp.MustCompile(`^[A-Za-z]\w{1,39}$`).MatchString(name) {
		return name
	}
	return ""
}

func usualNames() map[string]string {
	return map[string]string{
		"ctrl": "ctrl", "control": "ctrl", "alt": "alt", "option": "alt", "shift": "shift",
		"super": "super", "win": "super", "cmd": "super", "command": "super", "meta": "super",
		"enter": "Return", "return": "Return", "esc": "Escape", "escape": "Escape", "tab": "Tab", "space": "space",
		"backspace": "BackSpace", "del": "Delete", "delete": "Delete", "insert": "Insert", "home": "Home", "end": "End",
		"pageup": "Page_Up", "pagedown": "Page_Down", "capslock": "Caps_Lock", "menu": "Menu", "print": "Print",
		"up": "Up", "down": "Down", "left": "Left", "right": "Right",
		"arrowup": "Up", "arrowdown": "Down", "arrowleft": "Left", "arrowright": "Right",
	}
}
