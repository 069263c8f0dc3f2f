package filecopy

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/testkit/testtar"
)

// FuzzUnpack checks that a guest's archive makes nothing outside the
// destination, no link that leads out, and no file with special rights.
func FuzzUnpack(f *testing.F) {
	for _, script := range []string{
		"5 .\n5 ./a\n0 ./a/b\n2 ./a/c ../a\n", "5 .\n0 ./../out\n", "5 .\n2 ./a ..\n0 ./a/out\n", "5 .\n2 ./a .\n2 ./b a/..\n5 ./b\n0 ./b/out\n", "5 .\n1 ./a ../out\n3 ./b\n", "0 .\n0 ./a\n",
	} {
		f.Add(script, []byte{})
	}
	f.Add("", testtar.FromScript("5 .\n0 ./a\n")[:700])
	f.Fuzz(func(t *testing.T, script string, raw []byte) {
		if script != "" {
			raw = testtar.FromScript(script)
		}
		outer := t.TempDir()
		into := filepath.Join(outer, "into")
		_ = Unpack(t.Context(), bytes.NewReader(raw), Destination{Path: into, Base: "base"}) // most are refused
		_ = filepath.Walk(outer, func(path string, info fs.FileInfo, err error) error {
			if err != nil || path == outer {
				return nil
			}
			real, err := filepath.EvalSymlinks(path)
			target, _ := os.Readlink(path)
			outside := err == nil && !strings.HasPrefix(real+"/", into+"/") || filepath.IsAbs(target)
			if outside || info.Mode()&(fs.ModeSetuid|fs.ModeDevice|fs.ModeNamedPipe) != 0 {
				t.Errorf("it made %s, %s, which is %s", path, info.Mode(), real)
			}
			return nil
		})
	})
}

// FuzzReports checks that the exit code alone says whether a copy failed, and that the reason is short.
func FuzzReports(f *testing.F) {
	f.Add(`{"notice":"a"}`+"\n"+`{"error":{"code":"no_room","message":"b"}}`, 1)
	f.Add(`{"error":{}}`+"\npanic", 0)
	f.Fuzz(func(t *testing.T, stderr string, code int) {
		var r Reports
		_, _ = r.Write([]byte(stderr))
		if err := r.Outcome(t.Context(), "box", code); (err == nil) != (code == 0) || err != nil && (len(err.Error()) > 10_000 || problem.Is(err, problem.NoRoom)) {
			t.Errorf("code %d gave %v", code, err)
		}
	})
}
