package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/e2e/internal/rig"
)

func TestCp(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Sbx("create", "api")
	files := map[string]string{"empty": "", "binary": noise(3 << 20), "sub/-a 'b' $c\n\xff": "odd", "sub/run": "#!/bin/sh\n"}
	h.WriteFiles(filepath.Join(h.Dir, "tree"), files)
	rig.Must(t, os.Chmod(filepath.Join(h.Dir, "tree/sub/run"), 0o755))
	rig.Must(t, os.Symlink("../binary", filepath.Join(h.Dir, "tree/sub/link")))

	t.Run("both ways, from sleep", func(t *testing.T) {
		h := h.In(t)
		h.Sbx("pause", "api")
		h.Sbx("cp", "-r", "tree", "api:")
		h.Sbx("cp", "tree/empty", "tree/binary", "api:~/made/here")
		h.Expect("api", "tree/sub/run; stat -c '%U %s' ~/made/here/binary; ln -s /etc/passwd tree/out; mkfifo tree/pipe", "dev 3145728")
		r := h.Try("cp", "api:tree", "back")
		if r.Code != 0 || !strings.Contains(r.Stderr, "left out the link back/out") || !strings.Contains(r.Stderr, "left out tree/pipe") {
			t.Fatal(r)
		}
		for name, want := range files {
			rig.Equal(t, "it kept "+name, readText(t, h.Dir, "back", name) == want, true)
		}
		rig.Equal(t, "the link works", readText(t, h.Dir, "back/sub/link") == files["binary"], true)
		h.Sbx("cp", "--unsafe-links", "api:tree/.", "back")
		link, _ := os.Readlink(filepath.Join(h.Dir, "back/out"))
		rig.Equal(t, "the link that was asked for", link, "/etc/passwd")
	})

	t.Run("refusals", func(t *testing.T) {
		h := h.In(t)
		h.Refused(1, "/workspace/missing does not exist", "cp", "api:missing", "made/")
		h.Refused(1, "does not exist", "cp", "missing", "api:")
		h.Refused(1, "permission denied", "cp", "tree/binary", "api:/etc")
		h.Refused(1, "not everything was copied", "cp", "api:/etc/sudoers.d/..", "etc")
		h.Refused(1, "there is no directory", "cp", "api:tree", "made/sub")
		h.Refused(1, "another kind of file", "cp", "api:tree", "tree/binary")
		h.Refused(1, "no workspace", "cp", "tree", "nope:")
		h.Refused(2, "exactly one", "cp", "tree", "back")
	})

	t.Run("an interruption leaves the old file", func(t *testing.T) {
		h := h.In(t)
		h.Sh("api", "mkdir in; echo old > in/huge; truncate -s 16G huge")
		h.WriteFiles(h.Dir, map[string]string{"in/huge": "old\n", "huge": ""})
		rig.Must(t, os.Truncate(filepath.Join(h.Dir, "huge"), 16<<30))
		interrupt := func(from, to string, list func() string) {
			cmd := h.Command("cp", from, to)
			term := h.Terminal(cmd)
			term.Await("Copying")
			rig.Equal(t, "a file is being written", strings.Contains(list(), ".sbx-cp-"), true)
			term.Type("\x03")
			rig.Equal(t, "the exit code", term.Wait(), 130)
			h.Eventually("only the old file is left", func() bool { return list() == "huge" })
		}
		interrupt("huge", "api:in", func() string { return h.Sh("api", "ls -A in") })
		interrupt("api:huge", "in", func() string { return h.Output(h.Tool("ls", "-A", "in")) })
		h.Expect("api", "cat in/huge; rm huge", "old")
		rig.Equal(t, "the host's file", readText(t, h.Dir, "in/huge"), "old\n")
	})

	t.Run("with no programs in the image", func(t *testing.T) {
		h := h.In(t)
		h.Sh("api", "sudo mv /usr /gone")
		rig.Equal(t, "the exit code of sh", h.Try("exec", "api", "--", "sh").Code, 127)
		h.Sbx("cp", "tree", "api:bare")
		h.Sbx("cp", "api:bare/binary", "bare")
		rig.Equal(t, "it kept the file", readText(t, h.Dir, "bare") == files["binary"], true)
	})
}
