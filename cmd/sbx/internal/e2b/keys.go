package e2b

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"sbx/cmd/sbx/internal/daemon/auth"
	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/pkg/api"
)

// Keys are the API keys. They and all tokens are derived from one seed, so each can be given again.
type Keys struct {
	*auth.Store
	seed     []byte
	ensuring sync.Mutex
}

// OpenKeys makes the directory and the seed if there are none.
func OpenKeys(dir layout.E2B) (*Keys, error) {
	k, err := readKeys(dir)
	if errors.Is(err, fs.ErrNotExist) {
		k = keysFrom(dir, []byte(rand.Text()+rand.Text()))
		if err := errors.Join(os.MkdirAll(string(dir), 0o700), os.RemoveAll(dir.Keys()), durable.WriteRecord(dir.Seed(), format, k.seed)); err != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, problem.New(problem.Conflict, "%w", err).Next("delete it, which revokes every E2B key and token and keeps the sandboxes")
	}
	return k, nil
}

func readKeys(dir layout.E2B) (*Keys, error) {
	var seed []byte
	if err := durable.ReadRecord(dir.Seed(), format, &seed); err != nil {
		return nil, err
	}
	return keysFrom(dir, seed), nil
}

func keysFrom(dir layout.E2B, seed []byte) *Keys {
	k := &Keys{seed: seed}
	k.Store = auth.NewStoreOf(dir.Keys(), auth.Kind{Noun: "key", Command: "sbx e2b key", Missing: "set E2B_API_KEY as `sbx e2b env` prints it", Mint: k.mint})
	return k
}

// mint has the only form that older SDKs accept.
func (k *Keys) mint(key api.Token) string {
	return "e2b_" + k.derive("key", key.Name, strconv.FormatInt(key.CreatedAt.UnixNano(), 10))
}

// Ensure gives the key of that name, and makes it if it is missing or has expired.
func (k *Keys) Ensure(req api.TokenRequest) (string, error) {
	k.ensuring.Lock()
	defer k.ensuring.Unlock()
	all, err := k.List()
	if err != nil {
		return "", err
	}
	if at := slices.IndexFunc(all, func(key api.Token) bool { return key.Name == req.Name }); at >= 0 {
		switch until := all[at].ExpiresAt; {
		case until != nil && time.Now().After(*until) && req.LifetimeMS == 0:
			return "", problem.New(problem.Conflict, "the key %s has expired", req.Name).Next("renew it with --expires, or run `sbx e2b key rm %s`", req.Name)
		case until != nil && time.Now().After(*until):
			if err := k.Remove(req.Name); err != nil {
				return "", err
			}
		case until == nil && req.LifetimeMS != 0:
			return "", problem.New(problem.Exists, "the key %s exists, and does not expire", req.Name).Next("name another with --key")
		default:
			return k.mint(all[at]), nil
		}
	}
	key, err := k.Create(req)
	return key.Secret, err
}

func (k *Keys) derive(parts ...string) string {
	mac := hmac.New(sha256.New, k.seed)
	mac.Write([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(mac.Sum(nil)[:20])
}

// accessToken opens a sandbox's commands and files, and trafficToken its ports.
func (k *Keys) accessToken(id string) string  { return k.derive("access", id) }
func (k *Keys) trafficToken(id string) string { return k.derive("traffic", id) }

func same(given, want string) bool { return hmac.Equal([]byte(given), []byte(want)) }

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	rand.Read(random)
	return hex.EncodeToString(random)
}
