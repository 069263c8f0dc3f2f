package oneconn

import (
	"errors"
	"net"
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
	// net/http would put "proxyconnect tcp" before a cause that names the proxy already.
	if wrapped, ok := errors.AsType[*net.OpError](err); ok && wrapped.Op == "proxyconnect" {
		err = wrapped.Err
	}
	text := "sbx: " + err.Error()
	if p, ok := errors.AsType[*problem.Error](err); ok && p.Hint != "" {
		text += "\n  next: " + p.Hint
	}
	http.Error(w, text, status)
}
