// Package bucket reads and writes the objects of an S3 bucket, and tries again after failures that pass.
package bucket

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// A Bucket may be used from several goroutines. The error for a missing object has [fs.ErrNotExist].
type Bucket struct {
	// Endpoint is empty for AWS.
	Endpoint string
	// Accepted, unless it is nil, is called after each request that succeeds.
	Accepted func()

	name   string
	client *s3.Client
}

// An Object is an entry of a listing. Its time is by the server's clock.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time
}

// ErrTooLarge is the error for an object that is larger than its reader allows.
var ErrTooLarge = errors.New("it is too large")

// Put writes an object whole or not at all. The server refuses one that was damaged on its way.
func (b *Bucket) Put(ctx context.Context, key string, data []byte) error {
	sum := md5.Sum(data)
	return b.try(ctx, "write", key, func(ctx context.Context, moved func()) error {
		_, err := b.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: &b.name, Key: &key, Body: watched{bytes.NewReader(data), moved}, ContentMD5: new(base64.StdEncoding.EncodeToString(sum[:])),
		})
		return err
	})
}

// Get reads an object of up to limit bytes.
func (b *Bucket) Get(ctx context.Context, key string, limit int64) (data []byte, err error) {
	err = b.try(ctx, "read", key, func(ctx context.Context, moved func()) error {
		out, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: &key})
		if err != nil {
			return err
		}
		defer out.Body.Close()
		body := bytes.NewBuffer(make([]byte, 0, min(max(aws.ToInt64(out.ContentLength), 0), limit)+bytes.MinRead))
		if _, err := body.ReadFrom(io.TeeReader(io.LimitReader(out.Body, limit+1), heartbeat(moved))); err != nil {
			return err
		}
		if data = body.Bytes(); int64(len(data)) > limit {
			return ErrTooLarge
		}
		return nil
	})
	return data, err
}

// Has reports whether an object exists.
func (b *Bucket) Has(ctx context.Context, key string) (bool, error) {
	err := b.try(ctx, "look for", key, func(ctx context.Context, _ func()) error {
		_, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.name, Key: &key})
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Delete succeeds on an object that is missing.
func (b *Bucket) Delete(ctx context.Context, key string) error {
	err := b.try(ctx, "delete", key, func(ctx context.Context, _ func()) error {
		_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: &key})
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// List gives every object whose key starts with prefix.
func (b *Bucket) List(ctx context.Context, prefix string) (all []Object, _ error) {
	for pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix}); pages.HasMorePages(); {
		var page *s3.ListObjectsV2Output
		err := b.try(ctx, "list", prefix, func(ctx context.Context, _ func()) (err error) {
			page, err = pages.NextPage(ctx)
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, o := range page.Contents {
			all = append(all, Object{aws.ToString(o.Key), aws.ToInt64(o.Size), aws.ToTime(o.LastModified)})
		}
	}
	return all, nil
}

// watched tells of each read.
type watched struct {
	io.ReadSeeker
	moved func()
}

func (w watched) Read(p []byte) (int, error) {
	w.moved()
	return w.ReadSeeker.Read(p)
}

type heartbeat func()

func (h heartbeat) Write(p []byte) (int, error) {
	h()
	return len(p), nil
}
