package envd

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
)

const (
	metadataHeader = "X-Metadata-"
	// maxFiles bounds one upload, whose reply lists them all.
	maxFiles = 10_000
	// maxDrain is how much of a refused upload is read. The SDKs look for a reply only once they have sent all.
	maxDrain = 1 << 30
)

type storedFile struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (s *Server) upload(w http.ResponseWriter, r *http.Request) {
	box, metadata, stored := sandboxOf(r.Context()), map[string]string{}, []storedFile{}
	for name, values := range r.Header {
		if key, ok := strings.CutPrefix(name, metadataHeader); ok {
			metadata[strings.ToLower(key)] = values[0]
		}
	}
	err := eachFile(r, func(path string, contents io.Reader) error {
		if len(stored) == maxFiles {
			return invalid("the upload has more than %d files; the rest were not written", maxFiles)
		}
		info, err := s.client.StoreFile(r.Context(), box.Workspace, fromHome(path), gathering{contents}, metadata, box.files())
		stored = append(stored, storedFile{info.Name, "file", info.Path, info.Metadata})
		return err
	})
	if err != nil {
		_, _ = io.CopyN(io.Discard, r.Body, maxDrain) // the client may have gone
		fail(w, err)
		return
	}
	respond(w, http.StatusOK, stored)
}

// eachFile reads an upload in any of its encodings.
func eachFile(r *http.Request, store func(path string, contents io.Reader) error) error {
	var body io.Reader = bufio.NewReaderSize(r.Body, 64<<10)
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return unreadable(err)
		}
	default:
		return invalid("the Content-Encoding %.40q is not supported; use gzip or none", encoding)
	}
	path := r.URL.Query().Get("path")
	switch mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); {
	case mediaType == "multipart/form-data":
		return eachPart(multipart.NewReader(body, parameters["boundary"]), path, store)
	case mediaType != "application/octet-stream":
		return invalid("the Content-Type %.60q is not supported; use multipart/form-data or application/octet-stream", mediaType)
	case path == "":
		return invalid("the parameter path is missing")
	}
	return store(path, body)
}

func eachPart(parts *multipart.Reader, path string, store func(path string, contents io.Reader) error) error {
	for count := 0; ; {
		part, err := parts.NextRawPart()
		// A body that is cut short between parts gives a wrapped EOF.
		if err == io.EOF && count == 0 {
			return invalid("the upload has no field named file")
		} else if err == io.EOF {
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		if part.FormName() != "file" {
			continue
		}
		// FileName would leave the directories out.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		name := cmp.Or(path, disposition["filename"])
		if count++; count > 1 && path != "" {
			return invalid("an address with a path takes one file; only the first was written")
		}
		if name == "" {
			return invalid("a file of the upload has no name, and the address has no path")
		}
		if err := store(name, part); err != nil {
			return err
		}
	}
}

func unreadable(cause error) error { return invalid("the upload cannot be read: %v", cause) }

// gathering fills each read, since a part comes 4 KiB at a time and each read goes on as a write of its own.
type gathering struct{ io.Reader }

func (g gathering) Read(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = g.Reader.Read(p[n:])
		n += more
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = unreadable(err)
	}
	return n, err
}
