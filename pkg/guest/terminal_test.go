package guest

import (
	"encoding/binary"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"sbx/pkg/guest/internal/procfs"
)

func TestAnUnknownTerminalGetsTheNearestName(t *testing.T) {
	dir := t.TempDir()
	for _, file := range []string{"x/xterm-256color", "6f/own", "o/own-256color"} {
		if err := os.CopyFS(dir, fstest.MapFS{file: {}}); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]string{
		"own": "own", "own-direct": "own-256color", "own.xterm": "own-256color",
		"xterm-none": "xterm-256color", "none": "xterm-256color", "../6f/own": "xterm-256color", ".": "xterm-256color",
	} {
		if got := knownTerm(name, environment{"TERMINFO_DIRS=:" + dir}); got != want {
			t.Errorf("%s became %s, want %s", name, got, want)
		}
	}
}

func TestOnlyLocalesOfTheGuestAreKept(t *testing.T) {
	const names = "de_DE.utf8\x00fr_FR@euro\x00"
	archive := append(make([]byte, 20), binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, 28), uint32(len(names)))...)
	sent := strings.Fields("LANG=en_US.UTF-8 LC_CTYPE=UTF-8 LC_TIME=de_DE.UTF-8 LC_NAME=fr_FR@euro LC_PAPER=ja_JP.eucJP LC_ALL=C LC_TERMINAL=iTerm2 LC_MESSAGES=../..")
	for want, root := range map[string]fstest.MapFS{
		"LANG=C.UTF-8 LC_CTYPE=C.UTF-8 LC_TIME=de_DE.UTF-8 LC_NAME=fr_FR@euro LC_ALL=C LC_TERMINAL=iTerm2": {
			"usr/lib/locale/C.utf8/LC_CTYPE": {}, "usr/lib/locale/locale-archive": {Data: append(archive, names...)},
		},
		"LANG=en_US.UTF-8 LC_ALL=C LC_TERMINAL=iTerm2": {"usr/lib/locale/en_US.utf8/LC_CTYPE": {}, "usr/lib/locale/locale-archive": {Data: []byte("cut")}},
		strings.Join(sent, " "):                        {"lib/ld-musl-x86_64.so.1": {}},
	} {
		if got := strings.Join(withKnownLocales(root, sent), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhatCountsAsAJob(t *testing.T) {
	for line, want := range map[string]bool{
		"-bash": true, "/usr/bin/zsh -l -i": true, "bash -c make": false, "sh script": false, "bash --rcfile rc": true, "node": false, "": false,
	} {
		if isInteractiveShell(strings.Fields(line)) != want {
			t.Errorf("%q is an interactive shell: want %v", line, want)
		}
	}
	for line, want := range map[string]bool{
		"tmux attach": true, "tmux new -s runner": true, "tmux -L x run-shell y": false, "screen -r": true, "zellij": true, "tmux wait-for done": false, "SCREEN -D -m": false, "vim": false,
	} {
		m := procfs.Member{PID: 2, Parent: 1, Argv: strings.Fields(line), Foreground: true}
		if m.Argv[0] == "tmux" {
			m.Name = "tmux: client"
		}
		if isMultiplexerClient(m, []procfs.Member{m}) != want {
			t.Errorf("%q is a multiplexer's client: want %v", line, want)
		}
	}
}
