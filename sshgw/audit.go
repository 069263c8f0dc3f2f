package sshgw

import (
	"encoding/binary"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbx/internal/proto/agentproto"
	"sbx/pkg/api"
)

// These keep one busy client from pushing all else out of the log.
const (
	maxForwardsRecorded = 256
	maxFilesRecorded    = 1000
)

// A recorder tells what one client does.
type recorder struct {
	record func(api.AuditEvent)

	mu       sync.Mutex
	forwards map[[2]string]bool
}

// forward records a target once. payload starts with a path, or with a host and a port.
func (r *recorder) forward(how string, payload []byte, tcp bool) {
	var target struct {
		Name string
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(payload, &target) != nil {
		return
	}
	if tcp && len(target.Rest) >= 4 {
		target.Name = net.JoinHostPort(target.Name, strconv.Itoa(int(binary.BigEndian.Uint32(target.Rest))))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if key := [2]string{how, target.Name}; !r.forwards[key] && len(r.forwards) < maxForwardsRecorded {
		r.forwards[key] = true
		r.record(api.AuditEvent{Kind: api.AuditForward, Target: target.Name, Detail: how})
	}
}

// A sessionRecord follows one session. Each direction's requests come from one goroutine.
type sessionRecord struct {
	record func(api.AuditEvent)
	files  sftpWatcher

	started bool
	argv    []string
	code    *int
}

func (s *sessionRecord) asked(request *ssh.Request) {
	var argument struct{ Text string }
	_ = ssh.Unmarshal(request.Payload, &argument) // a shell has none
	switch {
	case s.started:
	case request.Type == "subsystem":
		s.files.enabled.Store(argument.Text == "sftp")
	case request.Type == "exec":
		s.argv = []string{argument.Text}
		fallthrough
	case request.Type == "shell":
		s.started = true
		s.record(api.AuditEvent{Kind: api.AuditExec, Argv: s.argv})
	}
}

func (s *sessionRecord) told(request *ssh.Request) {
	var (
		status agentproto.ExitStatus
		signal agentproto.ExitSignal
	)
	if ssh.Unmarshal(request.Payload, &status) == nil {
		s.code = new(int(status.Code))
	} else if ssh.Unmarshal(request.Payload, &signal) == nil {
		s.code = new(128 + int(unix.SignalNum("SIG"+signal.Name)))
	}
}

// ended runs when neither direction has any more requests.
func (s *sessionRecord) ended() {
	if extra := int(s.files.opened.Load()) - maxFilesRecorded; extra > 0 {
		s.record(api.AuditEvent{Kind: api.AuditTransfer, Detail: "sftp: more files", Count: extra})
	}
	if !s.started {
		return
	}
	e := api.AuditEvent{Kind: api.AuditExit, Argv: s.argv, ExitCode: s.code}
	if s.code == nil {
		e.Detail = "the session was closed first"
	}
	s.record(e)
}

// An sftpWatcher is written what a client sends, and records the files that it opens.
// It sees every session, because a client may send data before its request for sftp has been read.
type sftpWatcher struct {
	record  func(api.AuditEvent)
	enabled atomic.Bool
	opened  atomic.Int64

	begun, lost bool
	front       []byte // as much of the present packet as is wanted
	skip        int
}

const (
	sftpHeader    = 5 // the length, which counts the type, and the type
	sftpInit      = 1
	sftpOpen      = 3
	sftpWriteFlag = 2
	sftpMaxPacket = 256 << 10
)

func (w *sftpWatcher) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0 && !w.lost; {
		if w.skip > 0 {
			n := min(w.skip, len(rest))
			w.skip, rest = w.skip-n, rest[n:]
			continue
		}
		w.front, rest = append(w.front, rest[0]), rest[1:]
		if len(w.front) < sftpHeader {
			continue
		}
		length, kind := int(binary.BigEndian.Uint32(w.front)), w.front[sftpHeader-1]
		w.lost, w.begun = length < 1 || length > sftpMaxPacket || !w.begun && kind != sftpInit, true
		switch {
		case kind != sftpOpen:
			w.skip, w.front = length-1, w.front[:0]
		case len(w.front) == 4+length:
			w.open(w.front[sftpHeader:])
			w.front = w.front[:0]
		}
	}
	return len(p), nil
}

func (w *sftpWatcher) open(packet []byte) {
	var request struct {
		ID    uint32
		Path  string
		Flags uint32
		Rest  []byte `ssh:"rest"`
	}
	if !w.enabled.Load() || ssh.Unmarshal(packet, &request) != nil || w.opened.Add(1) > maxFilesRecorded {
		return
	}
	e := api.AuditEvent{Kind: api.AuditTransfer, Path: request.Path, Detail: "sftp download"}
	if request.Flags&sftpWriteFlag != 0 {
		e.Detail = "sftp upload"
	}
	w.record(e)
}
