package agentclient_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
)

// FuzzAgent has an agent answer every call with the same bytes: as the reason
// for a refusal, or as its data and as the payload of a request.
func FuzzAgent(f *testing.F) {
	f.Add(false, "exit-status", "\x00\x00\x01\x00")
	f.Add(false, "exit-signal", "\x00\x00\x00\x03127\x00\x00\x00\x00\x00\x00\x00\x00\x00")
	f.Add(false, "", `{"warnings":["\u001b[2J"],"ports":[{"address":"fe80::1%\u0007","process":"a\nb"}]}`)
	f.Add(false, "", `{"want_certs":true,"code":"x","message":"\u009b"}`)
	f.Add(true, "", `{"code":"no_room","message":"\u001b]0;x","hint":"\r"}`)
	f.Add(true, "", "\x1b[2J")
	f.Fuzz(func(t *testing.T, refuse bool, kind, text string) {
		if len(kind)+len(text) > 16<<10 {
			t.Skip("longer than an SSH packet")
		}
		client := connect(t, func(request ssh.NewChannel) {
			if refuse {
				_ = request.Reject(ssh.ConnectionFailed, text)
			} else if channel, requests, err := request.Accept(); err == nil {
				go ssh.DiscardRequests(requests)
				_, _ = io.WriteString(channel, text)
				_, _ = channel.SendRequest(kind, false, []byte(text))
				channel.Close()
			}
		})
		ctx := context.Background()
		welcome, helloErr := client.Hello(ctx, agentproto.Hello{})
		stats, statsErr := client.Stats(ctx)
		process, startErr := client.Start(ctx, agentproto.Command{})
		if startErr == nil {
			if code, err := process.Wait(); err == nil && (code < 0 || code > 255) {
				t.Errorf("the exit code is %d", code)
			}
		}
		shown := welcome.Warnings
		for _, port := range stats.Ports {
			shown = append(shown, port.Process, port.Address.String())
		}
		for _, err := range []error{helloErr, statsErr, startErr, client.Unpack(ctx, "/", strings.NewReader(""))} {
			if err != nil {
				shown = append(shown, problem.From(err).Message, problem.From(err).Hint)
			}
		}
		if all := strings.Join(shown, ""); strings.ContainsFunc(all, unicode.IsControl) {
			t.Errorf("the user would be shown %q", all)
		}
	})
}
