package wire

import (
	"sbx/internal/problem"
	"sbx/pkg/api"
)

// Error gives the API's form of err.
func Error(err error) *api.Error {
	p := problem.From(err)
	return &api.Error{Code: string(p.Code), Message: p.Message, Hint: p.Hint}
}
