package envd

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"sbx/internal/base/problem"
	"sbx/internal/proto/sessionproto"
)

// translate gives a failure the code from which the SDKs choose their exception. Hints
// are left out where they name sbx's commands and flags, which an SDK's caller does not have.
func translate(err error) *connect.Error {
	if worded, ok := errors.AsType[*connect.Error](err); ok {
		return worded
	}
	p := sessionproto.Problem(err)
	message := p.Message
	if p.Hint != "" && !strings.Contains(p.Hint, "`sbx ") && !strings.Contains(p.Hint, "--") {
		message += "; " + p.Hint
	}
	return connect.NewError(codeOf(err, p), message)
}

// codeOf goes by the words where sbx has one code for what E2B tells apart. It looks only at a message's ends, as a path may hold any words.
func codeOf(err error, p *problem.Error) connect.Code {
	starts := func(words string) bool { return strings.HasPrefix(p.Message, words) }
	ends := func(words string) bool { return strings.HasSuffix(p.Message, words) }
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return connect.CodeDeadlineExceeded
	case errors.Is(err, context.Canceled):
		return connect.CodeCanceled
	case starts("the workspace has no user "), starts("the workspace has no group "):
		return connect.CodeUnauthenticated
	case starts("the workspace has no directory "), ends(" a directory"), ends(" is not a regular file"), ends("file name too long"):
		return connect.CodeInvalidArgument
	case ends("no space left on device"), ends("disk quota exceeded"), ends(" background commands already"):
		return connect.CodeResourceExhausted
	case ends("permission denied"), ends("operation not permitted"), ends("read-only file system"):
		return connect.CodePermissionDenied
	}
	switch p.Code {
	case problem.Invalid:
		return connect.CodeInvalidArgument
	case problem.NotFound:
		return connect.CodeNotFound
	case problem.Exists:
		return connect.CodeAlreadyExists
	case problem.Conflict:
		return connect.CodeFailedPrecondition
	case problem.NoRoom:
		return connect.CodeResourceExhausted
	case problem.Unavailable, problem.Canceled, problem.Timeout:
		return connect.CodeUnavailable
	}
	return connect.CodeInternal
}

func isNotFound(err error) bool { return err != nil && translate(err).Code() == connect.CodeNotFound }

func invalid(format string, args ...any) error {
	return connect.Errorf(connect.CodeInvalidArgument, format, args...)
}

// isGone asks even if ctx has ended, as a sandbox's removal may be what ended it.
func (s *Server) isGone(ctx context.Context, box Sandbox) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_, err := s.client.Get(ctx, box.Workspace)
	return isNotFound(err)
}

// fail answers a call on /files, which is plain HTTP.
func fail(w http.ResponseWriter, err error) {
	failure := translate(err)
	status, known := map[connect.Code]int{
		connect.CodeInvalidArgument:    http.StatusBadRequest,
		connect.CodeUnauthenticated:    http.StatusUnauthorized,
		connect.CodePermissionDenied:   http.StatusForbidden,
		connect.CodeNotFound:           http.StatusNotFound,
		connect.CodeFailedPrecondition: http.StatusConflict,
		connect.CodeResourceExhausted:  http.StatusInsufficientStorage,
	}[failure.Code()]
	if !known {
		status = http.StatusInternalServerError // 502 would say that the sandbox has gone
	}
	respond(w, status, struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	}{status, failure.Message()})
}

func respond(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has gone
}
