package e2b

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/base/timeouts"
	"sbx/internal/base/units"
	"sbx/internal/proto/sessionproto"
)

const (
	keyHeader  = "X-Api-Key"
	nextHeader = "X-Next-Token"
	maxBody    = units.MiB
	// maxDiscard is how much of a refused body is read. A client that is still sending would see a reset in place of the answer.
	maxDiscard = 64 * units.MiB
	usualPage  = 100
)

// A call is a request that is being served.
type call struct {
	*http.Request
	w   http.ResponseWriter
	ctx context.Context
	// key is the name of its API key.
	key string
}

// A handler gives an error only if it has written nothing.
type handler func(*call) error

// A statusError has a status other than that of its problem's code.
type statusError struct {
	status int
	error
}

func (e statusError) Unwrap() error { return e.error }

func failedWith(err error, code problem.Code) bool {
	return err != nil && sessionproto.Problem(err).Code == code
}

func invalid(format string, args ...any) *problem.Error {
	return problem.New(problem.Invalid, format, args...)
}

func unsupported(what string) *problem.Error {
	return invalid("sbx does not support %s", what).Next("leave it out")
}

// explain puts an error on one line, as the SDKs have no place for a hint.
func explain(err error) string {
	p := sessionproto.Problem(err)
	if p.Hint == "" {
		return p.Message
	}
	return p.Message + "; next: " + p.Hint
}

// statusOf keeps clear of 502 to 504, at which the SDKs repeat a call or take the sandbox for gone.
func statusOf(err error) int {
	if own, ok := errors.AsType[statusError](err); ok {
		return own.status
	}
	switch sessionproto.Problem(err).Code {
	case problem.Invalid:
		return http.StatusBadRequest
	case problem.Unauthorized:
		return http.StatusUnauthorized
	case problem.Forbidden:
		return http.StatusForbidden
	case problem.NotFound:
		return http.StatusNotFound
	case problem.Exists, problem.Conflict:
		return http.StatusConflict
	case problem.NoRoom:
		return http.StatusTooManyRequests
	}
	return http.StatusInternalServerError
}

func (s *Server) answer(handle handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := &call{Request: r, w: w, ctx: r.Context()}
		err := handle(c)
		if err == nil {
			return
		}
		if s.ctx.Err() != nil {
			err = statusError{http.StatusServiceUnavailable, problem.New(problem.Unavailable, "the daemon of sbx is stopping").Next("any sbx command starts the next")}
		}
		status := statusOf(err)
		if status == http.StatusInternalServerError && r.Context().Err() == nil {
			s.Log.Warn("a call of the E2B API failed", "route", r.Pattern, "error", err)
		}
		if r.ContentLength != 0 && r.Header.Get("Expect") == "" {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeouts.Scale(2 * time.Second)))
			_, _ = io.CopyN(io.Discard, r.Body, maxDiscard)
		}
		_ = c.reply(status, object{"code": status, "message": explain(err)})
	}
}

// reply never fails: a client that has gone is nobody's fault.
func (c *call) reply(status int, v any) error {
	if v == nil {
		c.w.WriteHeader(status)
		return nil
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(status)
	_ = json.NewEncoder(c.w).Encode(v)
	return nil
}

func (c *call) body() ([]byte, error) {
	control := http.NewResponseController(c.w)
	_ = control.SetReadDeadline(time.Now().Add(timeouts.Scale(time.Minute)))
	body, err := io.ReadAll(io.LimitReader(c.Body, maxBody+1))
	switch {
	case err != nil:
		return nil, invalid("the request was cut short: %w", err)
	case int64(len(body)) > maxBody:
		return nil, statusError{http.StatusRequestEntityTooLarge, invalid("the request is larger than %s", units.FormatSize(maxBody)).Next("write large values to a file in the sandbox")}
	}
	_ = control.SetReadDeadline(time.Time{})
	return body, nil
}

// decode refuses a field that it does not know, which may ask for something that would not happen. The body may be empty.
func (c *call) decode(v any) error {
	body, err := c.body()
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(strings.NewReader(string(body)))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(v); err == nil || errors.Is(err, io.EOF) {
		return nil
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		return unsupported("the field " + field[:min(len(field), 100)])
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("the field %.100q cannot be a JSON %.40s", wrong.Field, wrong.Value)
	}
	return invalid("the request is not JSON: %w", err)
}

func (c *call) query(name string) string { return c.URL.Query().Get(name) }

// queryList takes both a repeated parameter and one with commas.
func (c *call) queryList(name string) []string {
	return strings.FieldsFunc(strings.Join(c.URL.Query()[name], ","), func(r rune) bool { return r == ',' })
}

func (c *call) number(name string, usual, most int64) (int64, error) {
	if c.query(name) == "" {
		return usual, nil
	}
	n, err := strconv.ParseInt(c.query(name), 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, invalid("%s=%.40q is out of range", name, c.query(name)).Next("give a whole number from 0 to %d", most)
	}
	return n, nil
}

// position sorts by time, as text.
func position(at time.Time, id string) string {
	return at.UTC().Format("20060102T150405.000000000") + "-" + id
}

// page gives the items that the call asks for, newest first unless it says otherwise. Its token
// is the position of the last one, so a listing holds while items come and go.
func page[Item any](c *call, items []Item, positionOf func(Item) string) ([]Item, error) {
	const most = 1000
	limit, err := c.number("limit", usualPage, most)
	direction := map[string]int{"": -1, "desc": -1, "asc": 1}[c.query("order")]
	if err != nil {
		return nil, err
	} else if limit == 0 || direction == 0 {
		return nil, invalid("a listing needs a limit from 1 to %d, and the order asc or desc", most)
	}
	if after := c.query("nextToken"); after != "" {
		items = slices.DeleteFunc(items, func(item Item) bool { return direction*strings.Compare(positionOf(item), after) <= 0 })
	}
	slices.SortFunc(items, func(a, b Item) int { return direction * strings.Compare(positionOf(a), positionOf(b)) })
	if len(items) > int(limit) {
		items = items[:limit]
		c.w.Header().Set(nextHeader, positionOf(items[limit-1]))
	}
	if m, fronted := mandateOf(c.Context()); fronted && m.Site.Node != "" {
		for _, item := range items {
			c.w.Header().Add(positionHeader, positionOf(item))
		}
	}
	return items, nil
}

// replyPage is page and then a reply with the description of each item.
func replyPage[Item, Description any](c *call, items []Item, positionOf func(Item) string, describe func(Item) Description) error {
	items, err := page(c, items, positionOf)
	if err != nil {
		return err
	}
	list := []Description{}
	for _, item := range items {
		list = append(list, describe(item))
	}
	return c.reply(http.StatusOK, list)
}

// object is a reply that is only ever written.
type object = map[string]any
