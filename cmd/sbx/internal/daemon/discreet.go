package daemon

import (
	"bytes"
	"encoding/json"
	"net/http"
	"path/filepath"
	"strings"

	"sbx/cmd/sbx/internal/principal"
	"sbx/internal/proto/sessionproto"
)

// shownRoot is what a tenant is told that its directory is called.
const shownRoot = "/sbx/"

// tenantRoot is what it is called on the host.
func (d *daemon) tenantRoot() string { return filepath.Dir(string(d.home)) + "/" }

// discreet keeps the host's paths out of what a tenant's token is told. Any error may name a file, so this is done last.
func (d *daemon) discreet(w http.ResponseWriter, who principal.Principal) http.ResponseWriter {
	if d.tenant == "" || who.Token == "" {
		return w
	}
	quoted, _ := json.Marshal(d.tenantRoot()) // a string cannot fail
	return &discreetWriter{ResponseWriter: w, root: d.tenantRoot(), inJSON: quoted[1 : len(quoted)-1]}
}

// hostPath is the inverse, for the path of an upload.
func (d *daemon) hostPath(shown string) string {
	if rest, ok := strings.CutPrefix(shown, shownRoot); ok && d.tenant != "" {
		return d.tenantRoot() + rest
	}
	return shown
}

// A discreetWriter relies on each write of JSON being whole values. Files and archives pass as they are.
type discreetWriter struct {
	http.ResponseWriter
	root   string
	inJSON []byte
	began  bool
}

func (w *discreetWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *discreetWriter) begin() {
	if notices := w.Header()[sessionproto.NoticeHeader]; !w.began {
		for i, notice := range notices {
			notices[i] = strings.ReplaceAll(notice, w.root, shownRoot)
		}
	}
	w.began = true
}

func (w *discreetWriter) WriteHeader(status int) {
	w.begin()
	w.ResponseWriter.WriteHeader(status)
}

func (w *discreetWriter) Write(p []byte) (int, error) {
	if w.begin(); !strings.Contains(w.Header().Get("Content-Type"), "json") || !bytes.Contains(p, w.inJSON) {
		return w.ResponseWriter.Write(p)
	}
	_, err := w.ResponseWriter.Write(bytes.ReplaceAll(p, w.inJSON, []byte(shownRoot)))
	return len(p), err
}
