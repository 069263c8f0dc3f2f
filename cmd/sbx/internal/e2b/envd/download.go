package envd

import (
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"strconv"
	"strings"

	"sbx/internal/sys/streams"
)

// untrueSize is the most that a file of /proc or /sys claims to hold, whatever it does hold.
const untrueSize = 64 << 10

func (s *Server) download(w http.ResponseWriter, r *http.Request) {
	ctx, box, name := r.Context(), sandboxOf(r.Context()), fromHome(r.URL.Query().Get("path"))
	info, err := s.client.StatFile(ctx, box.Workspace, name, box.files())
	if err == nil && info.TargetType != "" {
		info, err = s.client.StatFile(ctx, box.Workspace, info.Target, box.files())
	}
	if err != nil {
		fail(w, err)
		return
	}
	header, status, options := w.Header(), http.StatusOK, box.files()
	part, partial := parseRange(r.Header.Get("Range"), info.SizeBytes)
	if partial = partial && r.Header.Get("If-Range") == ""; !partial {
		part = span{0, info.SizeBytes}
	} else if part.length == 0 {
		header.Set("Content-Range", fmt.Sprintf("bytes */%d", info.SizeBytes))
		w.WriteHeader(http.StatusRequestedRangeNotSatisfiable)
		return
	}
	options.Offset = part.start
	file, err := s.client.ReadFile(ctx, box.Workspace, name, options)
	if err != nil {
		fail(w, err)
		return
	}
	defer file.Close()

	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": path.Base(name)}))
	// A browser may open a signed address, and the guest's page must not act as the listener's own.
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Accept-Ranges", "bytes")
	header.Set("Vary", "Accept-Encoding")
	var from io.Reader = file
	var to io.Writer = w
	finish := func() error { return nil }
	switch {
	// Clients list gzip among others by default, and compressing is slower than a local link. An SDK that was asked for it names it alone.
	case !partial && r.Header.Get("Accept-Encoding") == "gzip":
		header.Set("Content-Encoding", "gzip")
		packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
		to, finish = packed, packed.Close
	case partial:
		status = http.StatusPartialContent
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", part.start, part.start+part.length-1, info.SizeBytes))
		fallthrough
	case info.SizeBytes > untrueSize || r.Method == http.MethodHead:
		header.Set("Content-Length", strconv.FormatInt(part.length, 10))
		from = io.LimitReader(file, part.length)
	}
	if w.WriteHeader(status); r.Method == http.MethodHead {
		return
	}
	if streams.Copy(to, from) != nil || finish() != nil {
		panic(http.ErrAbortHandler) // the only way left to say that it is not whole
	}
}

type span struct{ start, length int64 }

// parseRange knows a single range of bytes, and is empty for one that lies past the end. Any other header gets the whole file, as HTTP allows.
func parseRange(header string, size int64) (_ span, ok bool) {
	text, isBytes := strings.CutPrefix(header, "bytes=")
	from, to, hasDash := strings.Cut(text, "-")
	first, badFirst := strconv.ParseUint(from, 10, 62)
	last, badLast := strconv.ParseUint(to, 10, 62)
	switch {
	case !isBytes || !hasDash || size < 0:
		return span{}, false
	case from == "" && badLast == nil:
		length := min(int64(last), size)
		return span{size - length, length}, true
	case badFirst != nil || to != "" && (badLast != nil || last < first):
		return span{}, false
	}
	start, end := min(int64(first), size), size
	if to != "" {
		end = min(int64(last)+1, size)
	}
	return span{start, end - start}, true
}
