// Package problem is the form of every error that a user may read: a stable
// code for programs, the cause, and the next step.
package problem

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// A Code classifies a problem. Codes appear in the API and never change.
type Code string

const (
	Invalid     Code = "invalid"     // the request can never work as written
	NotFound    Code = "not_found"   // it names something that does not exist
	Exists      Code = "exists"      // it names something new that already exists
	Conflict    Code = "conflict"    // the present state does not allow it
	Unavailable Code = "unavailable" // the host, a guest or a remote server cannot serve it
	NoRoom      Code = "no_room"     // the host lacks memory or disk
	// Unauthorized lacks a valid token, and Forbidden asks for more than a token allows.
	Unauthorized Code = "unauthorized"
	Forbidden    Code = "forbidden"
	Timeout      Code = "timeout"
	Canceled     Code = "canceled"
	Internal     Code = "internal"
)

// An Error is a problem. It survives JSON, so it can cross between processes.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`

	cause error
}

// New formats the cause as [fmt.Errorf] does, %w included.
func New(code Code, format string, args ...any) *Error {
	cause := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: cause.Error(), cause: cause}
}

// Next sets what the user should do about it.
func (e *Error) Next(format string, args ...any) *Error {
	e.Hint = fmt.Sprintf(format, args...)
	return e
}

// Error gives the cause alone, so that wrapping does not bury the hint in the
// middle of a sentence.
func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.cause }

// From describes any error: the message is that of the whole chain, and the
// code and hint are those of the outermost problem in it.
func From(err error) *Error {
	out := &Error{Code: Internal, Message: err.Error(), cause: err}
	var inner *Error
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		out.Code = NoRoom
		out.Hint = "free some disk space on the host; `sbx df` shows what sbx holds and `sbx prune` drops what it can rebuild"
	case errors.As(err, &inner):
		out.Code, out.Hint = inner.Code, inner.Hint
	case errors.Is(err, context.Canceled):
		out.Code = Canceled
	case errors.Is(err, context.DeadlineExceeded):
		out.Code = Timeout
	}
	return out
}

// Is reports whether err is a problem with the given code.
func Is(err error, code Code) bool {
	return err != nil && From(err).Code == code
}
