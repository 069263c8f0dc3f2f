package daemon

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/base/names"
	"sbx/internal/base/problem"
	"sbx/internal/proto/filecopy"
	"sbx/pkg/api"
)

// maxUploads is how many the tokens of a state directory may hold at once.
const maxUploads = 256

// uploads are those that tokens hold, by their directories.
type uploads struct {
	mu   sync.Mutex
	held map[string]*upload
}

type upload struct {
	who principal.Principal
	// top is empty until all has arrived.
	top   string
	bytes int64
	users sync.WaitGroup
	// vetting is held by whoever changes the files.
	vetting sync.Mutex
}

// upload keeps a remote client's files for as long as its connection lasts.
func (d *daemon) upload(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex() // a refusal need not wait for the rest
	w.Header().Set("Connection", "close")
	who := principal.Of(r.Context())
	dir, err := d.uploadDir(who, r.PathValue("name"))
	if err != nil {
		fail(w, err)
		return
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, filepath.Base("/"+r.URL.Query().Get("base")))
	if filepath.Dir(path) != dir || filepath.Base(path) == ".git" && who.Token != "" {
		path = filepath.Join(dir, "upload")
	}
	if who.Token == "" {
		err = unpack(r.Context(), r.Body, path)
	} else {
		u := &upload{who: who}
		defer d.uploads.drop(dir, u)
		err = d.receive(r, dir, path, u)
	}
	if err == nil {
		// The server notices a client that has gone only once the body is read to its end.
		_, err = io.Copy(io.Discard, io.LimitReader(r.Body, maxBody))
	}
	if err != nil && !problem.Is(err, problem.NoRoom) {
		err = problem.New(problem.Invalid, "the upload failed: %w", err)
	}
	if err != nil {
		fail(w, err)
		return
	}
	respond(w, http.StatusOK, api.Upload{Path: path})
	_ = http.NewResponseController(w).Flush() // a client that has gone cancels the context
	<-r.Context().Done()
}

func unpack(ctx context.Context, r io.Reader, path string) error {
	return filecopy.Unpack(ctx, r, filecopy.Destination{Path: path, Base: filepath.Base(path), AnyLinks: true})
}

// uploadDir is the same from one upload of a name to the next if it can be, since a set-up is captured under its paths.
func (d *daemon) uploadDir(who principal.Principal, name string) (string, error) {
	if names.CheckSnapshot(name) != nil {
		return "", problem.New(problem.Invalid, "%q cannot name an upload", name).Next("use up to 128 letters and digits")
	}
	parent := d.home.Uploads()
	if who.Token != "" {
		parent, name = d.home.TokenUploads(), fmt.Sprintf("%s-%.4x", name, sha256.Sum256([]byte(callerKey(who))))
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return "", err
		}
	}
	for n := 1; ; n++ {
		dir := filepath.Join(parent, name+"-"+strconv.Itoa(n))
		if err := os.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
			return dir, err
		}
	}
}

// receive unpacks a token's upload, within the limits.
func (d *daemon) receive(r *http.Request, dir, top string, u *upload) error {
	room := d.uploadRoom()
	if err := d.uploads.add(dir, u); err != nil {
		return err
	}
	// git stops at this, and so never takes a repository around the state directory for the upload's.
	if err := os.WriteFile(filepath.Join(dir, ".git"), nil, 0o600); err != nil {
		return err
	}
	archive := bounded(r.Body, func(size int64) error { return d.uploads.grow(u, size, room) })
	defer archive.Close()
	err := unpack(r.Context(), archive, top)
	if err == nil {
		_, err = io.Copy(io.Discard, archive)
	}
	if err == nil {
		d.uploads.mu.Lock()
		defer d.uploads.mu.Unlock()
		u.top = top
	}
	return err
}

func (s *uploads) add(dir string, u *upload) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.held) >= maxUploads {
		return problem.New(problem.NoRoom, "%d uploads are held already", maxUploads).Next("try again when some creates have ended")
	}
	if s.held == nil {
		s.held = map[string]*upload{}
	}
	s.held[dir] = u
	return nil
}

// drop waits for the calls that use an upload, so that no other can take its place under them.
func (s *uploads) drop(dir string, u *upload) {
	s.mu.Lock()
	delete(s.held, dir)
	s.mu.Unlock()
	u.users.Wait()
}

// useUpload refuses a path unless it is in an upload of the caller's own. That is vetted, and stays until ctx ends.
func (d *daemon) useUpload(ctx context.Context, named *string, check vet) error {
	who, path := principal.Of(ctx), filepath.Clean(d.hostPath(*named))
	var found *upload
	d.uploads.mu.Lock()
	for _, u := range d.uploads.held {
		if u.who == who && u.top != "" && strings.HasPrefix(path+"/", u.top+"/") {
			found = u
			u.users.Add(1)
			context.AfterFunc(ctx, u.users.Done)
		}
	}
	d.uploads.mu.Unlock()
	if found == nil {
		return who.Forbidden("name a path on the host")
	}
	for at := path; len(at) >= len(found.top); at = filepath.Dir(at) {
		if info, err := os.Lstat(at); err != nil || info.Mode()&fs.ModeSymlink != 0 {
			return unsafeUpload(found.top, path, "is missing, or is reached through a link")
		}
	}
	found.vetting.Lock()
	defer found.vetting.Unlock()
	*named = path
	return check(found.top, path)
}
