// Package idempotency remembers the results of calls that had an idempotency key,
// so that a client that never got its reply can ask again.
package idempotency

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"sbx/internal/base/attempt"
	"sbx/internal/base/fault"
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

// An intent is written before the work, and removed once its outcome is known.
type intent struct {
	Request []byte `json:"request"`
	Attempt string `json:"attempt"`
}

// A Store is a directory of results.
type Store string

// Work is a call that creates something. The contexts of both functions name an [attempt].
type Work[Result any] struct {
	Do func(context.Context) (Result, error)
	// Find gives the result of an attempt that was cut short, if that had done the work.
	// Without it nobody can tell, and such an attempt is not repeated.
	Find func(context.Context) (_ Result, found bool, _ error)
}

// Once does the work, unless that has succeeded under this caller's key. A failure that left nothing is not remembered.
func Once[Result any](ctx context.Context, s Store, caller, key string, request any, work Work[Result]) (result Result, replayed bool, _ error) {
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
		return result, false, usedForAnother()
	case err == nil:
		err = json.Unmarshal(r.Result, &result)
		return result, true, err
	case !errors.Is(err, fs.ErrNotExist):
		return result, false, err
	}
	begun := path + ".begun"
	if result, replayed, err = work.recover(ctx, begun, digest[:]); err == nil && !replayed {
		result, err = work.try(ctx, begun, digest[:])
	}
	if err == nil {
		err = fault.At("result-unrecorded")
	}
	if err != nil {
		return result, false, err
	}
	if r.Result, err = json.Marshal(result); err == nil {
		r.Request = digest[:]
		err = durable.WriteRecord(path, format, r)
	}
	if err != nil {
		progress.Notice(ctx, "the call succeeded, but a repeat of it may not give the same result: %v", err)
	} else {
		_ = os.Remove(begun) // the result is looked at first
	}
	return result, replayed, nil
}

func usedForAnother() error {
	return problem.New(problem.Conflict, "the idempotency key has been used for another request").Next("use a new key for each thing that is to be made")
}

// recover looks for the work of an earlier attempt whose result was never recorded.
func (w Work[Result]) recover(ctx context.Context, begun string, digest []byte) (result Result, found bool, _ error) {
	var earlier intent
	switch err := durable.ReadRecord(begun, format, &earlier); {
	case errors.Is(err, fs.ErrNotExist):
		return result, false, nil
	case err != nil:
		return result, false, err
	case !bytes.Equal(earlier.Request, digest):
		return result, false, usedForAnother()
	case w.Find == nil:
		return result, false, problem.New(problem.Conflict, "the daemon died during the first call with this idempotency key, which may have taken effect").
			Next("look whether it did, and if not, repeat it with a new key")
	}
	return w.Find(attempt.With(ctx, earlier.Attempt))
}

func (w Work[Result]) try(ctx context.Context, begun string, digest []byte) (result Result, err error) {
	ctx = attempt.With(ctx, rand.Text())
	if err := durable.WriteRecord(begun, format, intent{digest, attempt.ID(ctx)}); err != nil {
		_ = os.Remove(begun) // it is there if only the flush failed
		return result, err
	}
	if result, err = w.Do(ctx); err == nil {
		return result, nil
	}
	// A call can fail after its commit, as a restore does whose guest will not start.
	if w.Find != nil {
		if _, found, findErr := w.Find(ctx); found || findErr != nil {
			return result, err
		}
	}
	_ = os.Remove(begun) // at worst the key cannot be used again
	return result, err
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
