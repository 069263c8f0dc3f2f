// Package api speaks Firecracker's HTTP API.
//
// Requests are the SDK's models, extended here with the fields that came after
// its last release. The SDK's Machine is not used: it turns seccomp off, ties
// the VM to a context and reorders the kernel's arguments. Its generated client
// is not used either, since it cannot carry the newer fields.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
)

// maxAnswer bounds what is read from a process that a guest may have taken over.
const maxAnswer = 8 << 10

// A Client drives one Firecracker process. It sends only what 1.15 knows,
// because Firecracker refuses an unknown field.
type Client struct {
	Transport http.RoundTripper
}

// A Fault is Firecracker's refusal of a request.
type Fault struct {
	Request string
	Message string
}

func (f *Fault) Error() string {
	return fmt.Sprintf("Firecracker refused %s: %s", f.Request, f.Message)
}

// Unwrap gives the system error that the message quotes, so that a full disk
// is recognized like any other.
func (f *Fault) Unwrap() error {
	match := regexp.MustCompile(`(?:os error|Os \{ code:) (\d{1,3})\b`).FindStringSubmatch(f.Message)
	if match == nil {
		return nil
	}
	number, _ := strconv.Atoi(match[1])
	return syscall.Errno(number)
}

func (c Client) send(ctx context.Context, method, path string, body any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	name := method + " " + path
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("Firecracker did not answer %s: %w", name, err) //nolint:staticcheck // a proper name
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNoContent {
		return nil
	}
	var answer models.Error
	if json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(&answer) != nil || answer.FaultMessage == "" {
		answer.FaultMessage = fmt.Sprintf("status %d", response.StatusCode)
	}
	return &Fault{Request: name, Message: strings.Map(printable, answer.FaultMessage)}
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
