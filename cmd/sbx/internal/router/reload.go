package router

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/cluster"
	"sbx/internal/base/problem"
	"sbx/internal/base/textfile"
)

// minToken keeps a first token that could be guessed out of use.
const minToken = 16

// reloading gives what load makes of some files, which it reads again when they have changed.
// While they cannot be used, as between the writing of a certificate and of its key, it gives what it had.
func reloading[T any](log *slog.Logger, load func() (T, error), paths ...string) (func() T, error) {
	stamp := func() (all string) {
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				all += fmt.Sprintln(info.ModTime().UnixNano(), info.Size())
			}
		}
		return all
	}
	var mu sync.Mutex
	seen, looked := stamp(), time.Now()
	value, err := load()
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(looked) < 250*time.Millisecond {
			return value
		}
		if looked = time.Now(); stamp() != seen {
			seen = stamp()
			if fresh, err := load(); err != nil {
				log.Warn("going on with what was read before", "error", err)
			} else {
				value = fresh
			}
		}
		return value
	}, err
}

func serverTLS(log *slog.Logger, certFile, keyFile string) (*tls.Config, error) {
	pair, err := reloading(log, func() (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, problem.New(problem.Invalid, "the certificate cannot be used: %w", err).Next("give --cert and --key a pair of PEM files")
		}
		return &pair, nil
	}, certFile, keyFile)
	// Sessions take the connection over, which HTTP/2 does not allow.
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair(), nil }, NextProtos: []string{"http/1.1"}}, err
}

func peerTLS(log *slog.Logger, dir string) (func() *tls.Config, error) {
	return reloading(log, func() (*tls.Config, error) { return cluster.PeerTLS(dir) },
		filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), filepath.Join(dir, "ca.crt"))
}

func adminToken(log *slog.Logger, path string) (func() string, error) {
	return reloading(log, func() (string, error) {
		text, err := textfile.Read(path)
		if err != nil {
			return "", problem.New(problem.Invalid, "the first token cannot be read: %w", err).Next("give --admin-token-file a file that holds it")
		}
		if text = strings.TrimSpace(text); len(text) < minToken || strings.ContainsAny(text, " \t\r\n") {
			return "", problem.New(problem.Invalid, "%s does not hold a token", path).Next("put one word of at least %d random letters and digits in it", minToken)
		}
		return text, nil
	}, path)
}
