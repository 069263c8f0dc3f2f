package dotfiles

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"sbx/internal/base/problem"
	"sbx/internal/proto/untar"
)

func TestADirectoryGoesWithoutGitAndWithoutWhatItsLinksName(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	dir := filepath.Join(home, "dot files")
	if err := errors.Join(
		os.MkdirAll(dir+"/.git", 0o700), os.WriteFile(dir+"/.git/config", []byte("token"), 0o600), os.WriteFile(dir+"/install", []byte("run"), 0o700),
		os.WriteFile(home+"/key", []byte("secret"), 0o600), os.Symlink("../key", dir+"/link"), syscall.Mkfifo(dir+"/pipe", 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for _, source := range []string{"~/dot files", dir, "dot files"} {
		packed, err := Pack(t.Context(), source, home)
		if err != nil {
			t.Fatal(err)
		}
		archive, err := gzip.NewReader(bytes.NewReader(packed))
		if err != nil {
			t.Fatal(err)
		}
		var got string
		err = untar.Each(archive, func(h *tar.Header, content io.Reader) error {
			text, err := io.ReadAll(content)
			got += fmt.Sprintf("%s=%s%s;", h.Name, text, h.Linkname)
			return err
		})
		if want := "install=run;link=../key;"; got != want || err != nil {
			t.Errorf("%s gives %s, %v", source, got, err)
		}
	}
}

func TestDotfilesThatAreMissingOrTooLarge(t *testing.T) {
	dir := t.TempDir()
	if _, err := Pack(t.Context(), "none", dir); !problem.Is(err, problem.NotFound) {
		t.Errorf("a missing directory gives %v", err)
	}
	noise := make([]byte, maxPacked)
	rand.Read(noise)
	if err := os.WriteFile(dir+"/wallpaper", noise, 0o600); err != nil {
		t.Fatal(err)
	}
	if packed, err := Pack(t.Context(), dir, ""); packed != nil || err == nil || !strings.Contains(err.Error(), "more than 5") {
		t.Errorf("a large directory gives %v", err)
	}
}
