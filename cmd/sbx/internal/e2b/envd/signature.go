package envd

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// ErrExpired is for a signature that the token did make. Callers of the SDKs match its words.
var ErrExpired = errors.New("signature is already expired")

var errBadSignature = errors.New("invalid signature")

// CheckSignature succeeds if r is for a file's address that was signed with token, for this path, user and direction.
func CheckSignature(r *http.Request, token string) error {
	operation := map[string]string{http.MethodGet: "read", http.MethodHead: "read", http.MethodPost: "write"}[r.Method]
	if r.URL.Path != filesPath || operation == "" || token == "" {
		return errBadSignature
	}
	query := r.URL.Query()
	signed := []string{query.Get("path"), operation, query.Get("username"), token}
	expiration := query.Get("signature_expiration")
	if expiration != "" {
		signed = append(signed, expiration)
	}
	digest := sha256.Sum256([]byte(strings.Join(signed, ":")))
	// A + that was not escaped arrives as a space.
	given := strings.ReplaceAll(query.Get("signature"), " ", "+")
	if subtle.ConstantTimeCompare([]byte(given), []byte("v1_"+base64.RawStdEncoding.EncodeToString(digest[:]))) != 1 {
		return errBadSignature
	}
	if at, err := strconv.ParseInt(expiration, 10, 64); expiration != "" && (err != nil || at < time.Now().Unix()) {
		return ErrExpired
	}
	return nil
}

// MayBeSigned reports whether r has the form that CheckSignature could take.
func MayBeSigned(r *http.Request) bool {
	return r.URL.Path == filesPath && len(r.URL.Query().Get("signature")) == len("v1_")+base64.RawStdEncoding.EncodedLen(sha256.Size)
}
