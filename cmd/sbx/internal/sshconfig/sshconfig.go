// Package sshconfig writes what the user's ssh needs to reach workspaces.
package sshconfig

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/internal/proto/agentproto"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
)

// Prefix starts the host name of every workspace.
const Prefix = "sbx-"

// Settings is what a config is made from.
type Settings struct {
	Home    layout.Home
	HostKey ssh.PublicKey
	// Proxy is the command that connects to the host that is named after it.
	Proxy []string
}

// Write brings the state directory's config and known_hosts up to date, and gives the config.
func Write(s Settings) (string, error) {
	config, err := render(s)
	if err != nil {
		return "", err
	}
	// The pattern is for clients that ignore HostKeyAlias.
	if err := update(s.Home.SSHKnownHosts(), "sbx,"+Prefix+"* "+string(ssh.MarshalAuthorizedKey(s.HostKey))); err != nil {
		return "", err
	}
	return config, update(s.Home.SSHConfig(), config)
}

func update(path, text string) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == text {
		return nil
	}
	return durable.WriteFile(path, []byte(text), 0o600)
}

// The first value of an option wins, so this names each that a `Host *` may
// set to something that would not work, or that would trust the guest.
//
// Names with a dot are other people's machines. Those with a quote or a
// backslash could break out of the proxy's command line.
const block = `Host sbx-* !*.* "!*'*" !*\\*
  User %s
  ProxyCommand %s '%%h'
  ProxyUseFdpass no
  CanonicalizeHostname no
  IdentityFile %s
  IdentitiesOnly yes
  PubkeyAuthentication yes
  PreferredAuthentications publickey
  HostKeyAlias sbx
  HostKeyAlgorithms ssh-ed25519
  UserKnownHostsFile %s
  StrictHostKeyChecking yes
  UpdateHostKeys no
  Ciphers aes128-gcm@openssh.com,aes128-ctr
  SendEnv COLORTERM
  ForwardAgent no
  ForwardX11 no
`

func render(s Settings) (string, error) {
	for _, text := range append([]string{string(s.Home)}, s.Proxy...) {
		if strings.ContainsAny(text, `"\`) || strings.Contains(text, "${") || strings.ContainsFunc(text, unicode.IsControl) {
			return "", problem.New(problem.Invalid, "an ssh config cannot hold the path in %q", text).
				Next("use a path with no double quote, backslash, control character or ${")
		}
	}
	var words []string
	for _, word := range s.Proxy {
		words = append(words, literal(shellWord(word)))
	}
	return fmt.Sprintf(block, agentproto.DefaultLogin, strings.Join(words, " "),
		argument(literal(s.Home.SSHClientKey())), argument(literal(s.Home.SSHKnownHosts()))), nil
}

// literal keeps ssh from expanding tokens.
func literal(text string) string { return strings.ReplaceAll(text, "%", "%%") }

func plain(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-=", r)
	})
}

func argument(text string) string {
	if plain(text) {
		return text
	}
	return `"` + text + `"`
}

func shellWord(text string) string {
	if plain(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
