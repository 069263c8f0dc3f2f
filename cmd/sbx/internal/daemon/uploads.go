package daemon

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/proto/filecopy"
	"sbx/pkg/api"
)

// upload keeps a remote client's files for as long as its connection lasts.
func (d *daemon) upload(w http.ResponseWriter, r *http.Request) {
	dir, err := d.uploadDir(r.PathValue("name"))
	if err != nil {
		fail(w, err)
		return
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, filepath.Base("/"+r.URL.Query().Get("base")))
	if filepath.Dir(path) != dir {
		path = filepath.Join(dir, "upload")
	}
	if err = filecopy.Unpack(r.Context(), r.Body, filecopy.Destination{Path: path, Base: filepath.Base(path), AnyLinks: true}); err == nil {
		// The server notices a client that has gone only once the body is read to its end.
		_, err = io.Copy(io.Discard, r.Body)
	}
	if err != nil {
		fail(w, problem.New(problem.Invalid, "the upload failed: %w", err))
		return
	}
	respond(w, http.StatusOK, api.Upload{Path: path})
	_ = http.NewResponseController(w).Flush() // a client that has gone cancels the context
	<-r.Context().Done()
}

// uploadDir is the same from one upload of a name to the next if it can be, since a set-up is captured under its paths.
func (d *daemon) uploadDir(name string) (string, error) {
	if names.CheckSnapshot(name) != nil {
		return "", problem.New(problem.Invalid, "%q cannot name an upload", name).Next("use up to 128 letters and digits")
	}
	for n := 1; ; n++ {
		dir := filepath.Join(d.home.Uploads(), name+"-"+strconv.Itoa(n))
		if err := os.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
			return dir, err
		}
	}
}
