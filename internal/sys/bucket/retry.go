package bucket

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
)

const (
	// The pauses between attempts double from firstPause, and come to about 3 s.
	attempts   = 6
	firstPause = 100 * time.Millisecond
	// stall is how long a request may move no byte. One that stalls twice is given up.
	stall = 30 * time.Second
)

var errStalled = errors.New("the server stopped answering")

// try repeats a request, which calls moved whenever bytes pass.
func (b *Bucket) try(ctx context.Context, verb, key string, request func(ctx context.Context, moved func()) error) error {
	for attempt, stalls := 1, 0; ; attempt++ {
		err := unlessStalled(ctx, request)
		if err == nil && b.Accepted != nil {
			b.Accepted()
		}
		if err == nil || ctx.Err() != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if errors.Is(err, errStalled) {
			stalls++
		}
		explained, passes := b.explain(verb, key, err)
		if !passes || attempt == attempts || stalls == 2 {
			return explained
		}
		pause := firstPause << (attempt - 1)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause/2 + rand.N(pause)):
		}
	}
}

func unlessStalled(ctx context.Context, request func(context.Context, func()) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := timeouts.Scale(stall)
	watchdog := time.AfterFunc(limit, func() { cancel(errStalled) })
	defer watchdog.Stop()
	if err := request(ctx, func() { watchdog.Reset(limit) }); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// explain leaves out the server's own message, which may quote a key's ID.
func (b *Bucket) explain(verb, key string, err error) (_ *problem.Error, passes bool) {
	var status int
	var region, code string
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		status, region = reply.Response.StatusCode, reply.Response.Header.Get("X-Amz-Bucket-Region")
	}
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		code = fmt.Sprintf("%.60s", refusal.ErrorCode())
	}
	failed := fmt.Sprintf("cannot %s s3://%s/%s", verb, b.name, key)
	switch {
	case errors.Is(err, ErrTooLarge):
		return problem.New(problem.Invalid, "%s: %w", failed, ErrTooLarge).Next("check the address"), false
	case code == "NoSuchBucket":
		return problem.New(problem.NotFound, "there is no bucket named %s at %s", b.name, cmp.Or(b.Endpoint, "AWS")).Next("make it first, or check AWS_ENDPOINT_URL"), false
	case status == http.StatusNotFound:
		return problem.New(problem.NotFound, "%s: %w", failed, fs.ErrNotExist).Next("check the address"), false
	case status == http.StatusMovedPermanently || code == "AuthorizationHeaderMalformed":
		return problem.New(problem.Unavailable, "%s: the bucket is in another region", failed).Next("set AWS_REGION to %.40s", cmp.Or(region, "that region")), false
	case status == http.StatusForbidden || status == http.StatusUnauthorized || code == "ExpiredToken":
		return problem.New(problem.Unavailable, "%s: the server refuses the credentials (%s)", failed, code).
			Next("check the AWS_ variables or the profile; sbx needs to get, put, delete and list objects"), false
	case status >= 300:
		damaged := slices.Contains([]string{"BadDigest", "InvalidDigest", "XAmzContentSHA256Mismatch", "IncompleteBody", "RequestTimeout"}, code)
		return problem.New(problem.Unavailable, "%s: the server answers %d (%s)", failed, status, code).
			Next("check the server, and try again; what was moved already is kept"), damaged || status >= 500 || status == http.StatusTooManyRequests
	}
	if transport, ok := errors.AsType[*url.Error](err); ok {
		err = transport.Err
	}
	return problem.New(problem.Unavailable, "%s: %v", failed, err).Next("check the server and AWS_ENDPOINT_URL, and try again; what was moved already is kept"), true
}
