package oneconn

import (
	"errors"
	"net/http"

	"sbx/internal/base/problem"
)

// Fail answers with an error of sbx's own. Its status is 502, unless the error
// has a method HTTPStatus.
func Fail(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	var coded interface{ HTTPStatus() int }
	if errors.As(err, &coded) {
		status = coded.HTTPStatus()
	}
	text := "sbx: " + err.Error()
	if p, ok := errors.AsType[*problem.Error](err); ok && p.Hint != "" {
		text += "\n" + p.Hint
	}
	http.Error(w, text, status)
}
