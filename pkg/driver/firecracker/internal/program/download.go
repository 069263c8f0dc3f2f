package program

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/base/timeouts"
)

// OfficialReleases is where Firecracker's makers publish it.
const OfficialReleases = "https://github.com/firecracker-microvm/firecracker/releases/download"

const (
	maxChecksumFile = 64 << 10
	maxArchive      = 128 << 20
	maxProgram      = 128 << 20

	// maxSilence ends a download that has stalled, but not one that is slow.
	maxSilence = 30 * time.Second
)

// download installs a release's binary at path, if its archive matches both the
// checksum that was published with it and the one that sbx was built with.
func (s Store) download(ctx context.Context, v Version, path string) error {
	err := s.fetch(ctx, v, path)
	if err == nil || ctx.Err() != nil {
		return err
	}
	return problem.New(problem.Unavailable, "Firecracker %s could not be downloaded: %w", v, err).
		Next("try again, or put an official build on the PATH or in $%s and run: sbx daemon stop", Variable)
}

func (s Store) fetch(ctx context.Context, v Version, path string) error {
	name := fmt.Sprintf("firecracker-v%s-x86_64", v)
	address := fmt.Sprintf("%s/v%s/%s.tgz", s.Releases, v, name)
	step := progress.Event{Step: "Downloading Firecracker " + v.String(), Bytes: true}
	progress.Report(ctx, step)

	sums, err := get(ctx, address+".sha256.txt", maxChecksumFile, func(int64, int64) {})
	if err != nil {
		return err
	}
	want, ok := checksumOf(string(sums), name+".tgz")
	if !ok {
		return fmt.Errorf("%s.sha256.txt has no checksum of %s.tgz", address, name)
	}
	archive, err := get(ctx, address, maxArchive, func(done, total int64) {
		step.Done, step.Total = done, total
		progress.Report(ctx, step)
	})
	if err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(archive)); !strings.EqualFold(got, want) {
		return fmt.Errorf("%s has the SHA-256 checksum %s, and the published one is %s", address, got, want)
	} else if got != s.SHA256 {
		return fmt.Errorf("%s has the SHA-256 checksum %s, and sbx expects %s", address, got, s.SHA256)
	}
	return install(path, func(w io.Writer) error {
		return extract(w, archive, fmt.Sprintf("release-v%s-x86_64/%s", v, name))
	})
}

// checksumOf reads the output of sha256sum.
func checksumOf(sums, name string) (string, bool) {
	for line := range strings.Lines(strings.TrimPrefix(sums, "\uFEFF")) {
		fields := strings.Fields(line)
		if len(fields) == 2 && strings.TrimPrefix(fields[1], "*") == name &&
			len(fields[0]) == 2*sha256.Size && strings.Trim(fields[0], "0123456789abcdefABCDEF") == "" {
			return fields[0], true
		}
	}
	return "", false
}

func get(ctx context.Context, address string, limit int64, report func(done, total int64)) ([]byte, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := timeouts.Scale(maxSilence)
	watchdog := time.AfterFunc(silence, func() { cancel(fmt.Errorf("nothing arrived for %v", silence)) })
	defer watchdog.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: status %d", address, response.StatusCode)
	}
	var body bytes.Buffer
	for {
		_, err := io.CopyN(&body, response.Body, 64<<10)
		watchdog.Reset(silence)
		report(int64(body.Len()), max(response.ContentLength, 0))
		switch {
		case int64(body.Len()) > limit:
			return nil, fmt.Errorf("%s is larger than %d bytes", address, limit)
		case err == io.EOF: //nolint:errorlint // io.CopyN returns it bare
			return body.Bytes(), nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w", address, err)
		}
	}
}

func extract(w io.Writer, archive []byte, name string) error {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return fmt.Errorf("read the archive: %w", err)
	}
	for files := tar.NewReader(plain); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the archive has no %s", name)
		}
		if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		if strings.TrimPrefix(header.Name, "./") == name && header.Typeflag == tar.TypeReg && header.Size <= maxProgram {
			_, err := io.Copy(w, files)
			return err
		}
	}
}
