package sshgw

import (
	"crypto/rsa"
	"strings"

	"golang.org/x/crypto/ssh"

	"sbx/internal/base/problem"
	"sbx/pkg/api"
)

const minRSABits = 2048

// parseKeys never quotes its input, which may be a private key.
func parseKeys(text string) ([]api.Key, error) {
	switch {
	case strings.Contains(text, "PRIVATE KEY-----"), strings.Contains(text, "PuTTY-User-Key-File"):
		return nil, problem.New(problem.Invalid, "that is a private key").Next("give the public one, whose file name ends in .pub")
	case strings.Contains(text, "BEGIN SSH2 PUBLIC KEY"):
		return nil, problem.New(problem.Invalid, "the key is not in OpenSSH's format").Next("convert it with `ssh-keygen -i -f FILE`")
	}
	var keys []api.Key
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
		switch {
		case err != nil:
			return nil, problem.New(problem.Invalid, "line %d is not a public key", i+1).Next("give a file such as id_ed25519.pub")
		case len(options) > 0:
			return nil, problem.New(problem.Invalid, "the key on line %d has options, which sbx would not enforce", i+1).Next("take them off; --workspace and --expires limit a key")
		case !usable(key):
			return nil, problem.New(problem.Invalid, "the key on line %d is a certificate, DSA, or RSA of under %d bits", i+1, minRSABits).Next("make another with `ssh-keygen -t ed25519`")
		}
		keys = append(keys, api.Key{Name: comment, Fingerprint: ssh.FingerprintSHA256(key), PublicKey: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))})
	}
	if len(keys) == 0 {
		return nil, problem.New(problem.Invalid, "there is no key in it").Next("give a file such as id_ed25519.pub")
	}
	return keys, nil
}

func usable(key ssh.PublicKey) bool {
	switch key.Type() {
	case ssh.KeyAlgoRSA:
		return key.(ssh.CryptoPublicKey).CryptoPublicKey().(*rsa.PublicKey).N.BitLen() >= minRSABits
	case ssh.KeyAlgoED25519, ssh.KeyAlgoSKED25519, ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoSKECDSA256:
		return true
	}
	return false
}
