package sshgw

import (
	"testing"

	"golang.org/x/crypto/ssh"

	"sbx/pkg/api"
)

// FuzzSessionRecord checks that whatever the two ends of a session send, its
// command is recorded first and its end last.
func FuzzSessionRecord(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x03"), []byte("\x00\x00\x00\x05\x01\x00\x00\x00\x03\x00\x00\x00\x0e\x03\x00\x00\x00\x01\x00\x00\x00\x01a\x00\x00\x00\x02"))
	f.Add([]byte("\x00\x00\x00\x04KILL\x00\x00\x00\x00\x00\x00\x00\x00\x00"), []byte("\x00\x00\x00\x00\x03"))
	f.Fuzz(func(t *testing.T, payload, data []byte) {
		var kinds []api.AuditKind
		record := func(e api.AuditEvent) { kinds = append(kinds, e.Kind) }
		s := &sessionRecord{record: record, files: sftpWatcher{record: record}}
		s.asked(&ssh.Request{Type: "exec", Payload: payload})
		s.files.enabled.Store(true)
		if n, err := s.files.Write(data); n != len(data) || err != nil || len(s.files.front) > sftpMaxPacket+4 {
			t.Errorf("the watcher took %d of %d bytes: %v", n, len(data), err)
		}
		s.told(&ssh.Request{Type: "exit-status", Payload: payload})
		s.ended()
		if kinds[0] != api.AuditExec || kinds[len(kinds)-1] != api.AuditExit {
			t.Errorf("it recorded %v", kinds)
		}
	})
}
