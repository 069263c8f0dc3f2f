// Package testbucket is a bucket for the tests of faults, races and time.
package testbucket

import (
	"context"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"sbx/internal/sys/bucket"
)

// A Bucket is empty at first.
type Bucket struct {
	// Before, unless it is nil, comes before each request, and can fail it.
	Before func(verb, key string) error

	mu      sync.Mutex
	objects map[string]object
	ahead   time.Duration
}

type object struct {
	data []byte
	at   time.Time
}

// Advance puts the server's clock forward.
func (b *Bucket) Advance(by time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ahead += by
}

func (b *Bucket) request(verb, key string, serve func() error) error {
	if b.Before != nil {
		if err := b.Before(verb, key); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.objects == nil {
		b.objects = map[string]object{}
	}
	return serve()
}

func (b *Bucket) Put(_ context.Context, key string, data []byte) error {
	return b.request("put", key, func() error {
		b.objects[key] = object{slices.Clone(data), time.Now().Add(b.ahead)}
		return nil
	})
}

func (b *Bucket) Get(_ context.Context, key string, limit int64) (data []byte, err error) {
	err = b.request("get", key, func() error {
		o, has := b.objects[key]
		if data = slices.Clone(o.data); !has {
			return fs.ErrNotExist
		} else if int64(len(data)) > limit {
			return bucket.ErrTooLarge
		}
		return nil
	})
	return data, err
}

func (b *Bucket) Has(_ context.Context, key string) (has bool, err error) {
	err = b.request("has", key, func() error {
		_, has = b.objects[key]
		return nil
	})
	return has, err
}

func (b *Bucket) Delete(_ context.Context, key string) error {
	return b.request("delete", key, func() error {
		delete(b.objects, key)
		return nil
	})
}

func (b *Bucket) List(_ context.Context, prefix string) (all []bucket.Object, err error) {
	err = b.request("list", prefix, func() error {
		for key, o := range b.objects {
			if strings.HasPrefix(key, prefix) {
				all = append(all, bucket.Object{Key: key, Size: int64(len(o.data)), Modified: o.at})
			}
		}
		return nil
	})
	slices.SortFunc(all, func(a, b bucket.Object) int { return strings.Compare(a.Key, b.Key) })
	return all, err
}
