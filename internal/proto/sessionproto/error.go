package sessionproto

import (
	"errors"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

// Problem is [problem.From] for an error that may have come from another process in the API's form.
func Problem(err error) *problem.Error {
	p := problem.From(err)
	if remote, ok := errors.AsType[*api.Error](err); ok {
		p.Code, p.Hint = problem.Code(remote.Code), remote.Hint
	}
	return p
}

// Error gives the API's form of err.
func Error(err error) *api.Error {
	p := Problem(err)
	return &api.Error{Code: string(p.Code), Message: p.Message, Hint: p.Hint}
}
