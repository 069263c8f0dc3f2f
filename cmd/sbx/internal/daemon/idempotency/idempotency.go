// Package idempotency remembers the results of calls that had an idempotency key,
// so that a client that never got its reply can ask again.
package idempotency

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/progress"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
)

const (
	format = 1
	maxKey = 255
	// keep is how long a result is remembered at least.
	keep = 24 * time.Hour
)

type record struct {
	// Request is a digest, since a request may hold secrets.
	Request []byte          `json:"request"`
	Result  json.RawMessage `json:"result"`
}

// A Store is a directory of results.
type Store string

// Once runs do, unless it has succeeded under this caller's key. A failure is not remembered, since it has been undone.
func Once[Result any](ctx context.Context, s Store, caller, key string, request any, do func() (Result, error)) (result Result, replayed bool, _ error) {
	if len(key) > maxKey {
		return result, false, problem.New(problem.Invalid, "the idempotency key has %d bytes", len(key)).Next("use at most %d", maxKey)
	}
	asked, err := json.Marshal(request)
	if err != nil {
		return result, false, err
	}
	digest := sha256.Sum256(asked)
	path := filepath.Join(string(s), fmt.Sprintf("%x", sha256.Sum256([]byte(caller+"\x00"+key))))
	// A repeat waits for a first attempt that is still under way.
	held, err := lock.Wait(ctx, path+".lock")
	if err != nil {
		return result, false, err
	}
	defer held.Close()
	_ = os.Chtimes(held.Name(), time.Time{}, time.Now()) // or Expire could take it from under this call

	var r record
	switch err := durable.ReadRecord(path, format, &r); {
	case err == nil && !bytes.Equal(r.Request, digest[:]):
		return result, false, problem.New(problem.Conflict, "the idempotency key has been used for another request").Next("use a new key for each thing that is to be made")
	case err == nil:
		err = json.Unmarshal(r.Result, &result)
		return result, true, err
	case !errors.Is(err, fs.ErrNotExist):
		return result, false, err
	}
	if result, err = do(); err != nil {
		return result, false, err
	}
	if r.Result, err = json.Marshal(result); err == nil {
		r.Request = digest[:]
		err = durable.WriteRecord(path, format, r)
	}
	if err != nil {
		progress.Notice(ctx, "the call succeeded, but a repeat of it would not be recognised: %v", err)
	}
	return result, false, nil
}

// Expire deletes old results, every hour until ctx ends.
func (s Store) Expire(ctx context.Context) {
	for ctx.Err() == nil {
		entries, _ := os.ReadDir(string(s))
		for _, e := range entries {
			if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > keep {
				_ = os.Remove(filepath.Join(string(s), e.Name())) // the next round tries again
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Hour):
		}
	}
}
