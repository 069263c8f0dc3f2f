package e2b

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/proto/untar"
)

const (
	// maxUpload bounds the archive of one COPY, and maxUnpacked what is in it, where each entry counts as a block at least.
	maxUpload   = 4 * units.GiB
	maxUnpacked = 8 * units.GiB
	uploadTime  = 2 * time.Hour
)

func isHash(text string) bool { return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == "" }

func (s *Server) uploadToken(hash, until string) string {
	return s.site.mark() + s.Keys.derive("upload", hash, until)
}

// uploadAddress signs the address, because the SDKs send no key to it.
func (s *Server) uploadAddress(c *call) error {
	hash, until := c.PathValue("hash"), strconv.FormatInt(time.Now().Add(uploadTime).Unix(), 10)
	if !isHash(hash) {
		return invalid("%.100q is not a SHA-256 digest", hash)
	}
	address := url.URL{Scheme: "http", Host: c.Host, Path: "/uploads/" + hash, RawQuery: "until=" + until + "&token=" + s.uploadToken(hash, until)}
	if c.TLS != nil || c.Header.Get("X-Forwarded-Proto") == "https" {
		address.Scheme = "https"
	}
	return c.reply(http.StatusCreated, object{"present": s.archives.use(hash), "url": address.String()})
}

func (s *Server) upload(c *call) error {
	hash := c.PathValue("hash")
	if until, _ := strconv.ParseInt(c.query("until"), 10, 64); time.Now().Unix() > until || !same(c.query("token"), s.uploadToken(hash, c.query("until"))) {
		return problem.New(problem.Unauthorized, "the address of the upload is not valid, or has expired").Next("build again")
	}
	tooLarge := statusError{http.StatusRequestEntityTooLarge, invalid("the files of one step are larger than %s", units.FormatSize(maxUpload)).Next("copy less, or download the rest in a step")}
	if c.ContentLength > maxUpload {
		return tooLarge
	}
	if err := s.archives.put(hash, c.ContentLength, func(w io.Writer) error {
		if n, err := io.Copy(w, io.LimitReader(c.Body, maxUpload+1)); err != nil || n <= maxUpload {
			return err
		}
		return tooLarge
	}); err != nil {
		return err
	}
	return c.reply(http.StatusOK, nil)
}

// unpack makes dir, and drops an archive that is of no use, so that the next build sends it again.
// room is how much more the build may unpack.
func (s *Server) unpack(ctx context.Context, hash, dir string, room *int64) error {
	file, err := os.Open(s.archives.path(hash))
	if err != nil {
		return problem.New(problem.NotFound, "the files of the step have not been uploaded").Next("build again")
	}
	defer file.Close()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err = unpackArchive(ctx, file, dir, room); err != nil && ctx.Err() == nil && *room >= 0 {
		err = errors.Join(err, os.Remove(file.Name()))
	}
	return err
}

func unpackArchive(ctx context.Context, from io.Reader, dir string, room *int64) (err error) {
	buffered := bufio.NewReader(from)
	from = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		if from, err = gzip.NewReader(buffered); err != nil {
			return invalid("read the archive: %w", err)
		}
	}
	return untar.Fill(dir, func(w *untar.Writer) error {
		return untar.Each(from, func(h *tar.Header, content io.Reader) error {
			if *room -= max(h.Size, 4*units.KiB); *room < 0 {
				return invalid("the files of the build unpack to more than %s", units.FormatSize(maxUnpacked)).Next("copy them in several steps")
			}
			// The daemon has to read them, and to delete them.
			if h.Uid, h.Gid, h.Mode = -1, -1, h.Mode&0o777|0o400; h.Typeflag == tar.TypeDir {
				h.Mode |= 0o700
			}
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return w.Put(h, content)
		})
	})
}
