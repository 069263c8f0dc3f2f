// Package audit keeps each workspace's audit log, which the daemon and the
// supervisor write at the same time.
//
//	log := audit.Of(home, name) // in a supervisor: s.Audit
//	log.Record(api.AuditEvent{Kind: api.AuditLogin, User: user, Key: fingerprint})
package audit

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbx/internal/state/layout"
	"sbx/pkg/api"
)

const (
	format = 1

	// maxFile is the size at which a file is rotated. One older file is kept.
	maxFile = 4 << 20
	maxText = 1 << 10
	maxArgv = 8 << 10
)

// A Log is the directory of one workspace's log. The zero value keeps nothing.
type Log layout.Audit

// Of gives the log of the workspace with that name.
func Of(home layout.Home, name string) Log { return Log(home.Audit(name)) }

// guestKinds are those that a guest can cause by itself.
func guestKinds() []api.AuditKind {
	return []api.AuditKind{api.AuditAllowed, api.AuditDenied, api.AuditSecret, api.AuditPush, api.AuditDropped}
}

func (l Log) fileFor(kind api.AuditKind) string {
	if slices.Contains(guestKinds(), kind) {
		return layout.Audit(l).GuestEvents(string(kind))
	}
	return layout.Audit(l).HostEvents()
}

// files are those that events are added to.
func (l Log) files() []string {
	paths := []string{layout.Audit(l).HostEvents()}
	for _, kind := range guestKinds() {
		paths = append(paths, l.fileFor(kind))
	}
	return paths
}

type line struct {
	Format int `json:"format"`
	api.AuditEvent
}

// Record adds an event, with the present time and its long texts cut short.
// It never fails: a full disk must not keep a workspace from being stopped or
// removed. What a guest can repeat at will goes through a [Throttle].
func (l Log) Record(e api.AuditEvent) {
	e.Time = time.Now().UTC()
	l.add(e)
}

func (l Log) add(e api.AuditEvent) {
	if l == "" {
		return
	}
	path := l.fileFor(e.Kind)
	e = shortened(e)
	data, err := json.Marshal(line{format, e})
	if err == nil && errors.Is(appendLine(path, data), fs.ErrNotExist) && os.MkdirAll(string(l), 0o700) == nil {
		_ = appendLine(path, data)
	}
}

// Command records that a command starts. The function that it returns records
// the exit code, or the error that kept it from being known.
func (l Log) Command(user string, argv []string) (ended func(code int, err error)) {
	l.Record(api.AuditEvent{Kind: api.AuditExec, User: user, Argv: argv})
	return func(code int, err error) {
		e := api.AuditEvent{Kind: api.AuditExit, User: user, Argv: argv, ExitCode: &code}
		if err != nil {
			e.ExitCode, e.Detail = nil, err.Error()
		}
		l.Record(e)
	}
}

func shortened(e api.AuditEvent) api.AuditEvent {
	for _, text := range []*string{&e.User, &e.Key, &e.Path, &e.Protocol, &e.Target, &e.Address, &e.Secret, &e.Detail} {
		*text = cut(*text, maxText)
	}
	room := maxArgv
	for i, arg := range e.Argv {
		if len(arg) >= room {
			e.Argv = append(e.Argv[:i:i], cut(arg+" ", room))
			break
		}
		room -= len(arg) + 1
	}
	return e
}

func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

func older(path string) string { return path + ".1" }

// appendLine waits for no lock, so a process that hangs holds up no other. One
// write to a file that is open for appending is not mixed with another.
func appendLine(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	// A full disk may have cut the last line off.
	last := []byte{'\n'}
	if _, err := f.ReadAt(last, info.Size()-1); err == nil && last[0] != '\n' {
		data = append([]byte{'\n'}, data...)
	}
	if _, err := f.Write(append(data, '\n')); err != nil {
		return err
	}
	if info.Size() < maxFile || unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil || !isAt(f, path) {
		return nil
	}
	return os.Rename(path, older(path))
}

func isAt(f *os.File, path string) bool {
	open, err := f.Stat()
	named, namedErr := os.Stat(path)
	return err == nil && namedErr == nil && os.SameFile(open, named)
}
