package secrets

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/durable"
	"sbx/internal/sys/lock"
)

type authorityRecord struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

// Authority gives the state directory's certificate authority, making it if
// need be. One serves all its workspaces, because the processes of a fork or a
// snapshot go on trusting the one that they loaded. Only guests trust it.
func (s Store) Authority(ctx context.Context) (*tls.Certificate, error) {
	path := layout.Home(s).Authority()
	var r authorityRecord
	err := durable.ReadRecord(path, format, &r)
	if errors.Is(err, fs.ErrNotExist) {
		err = s.makeAuthority(ctx, path, &r)
	}
	if err != nil {
		return nil, err
	}
	leaf, leafErr := x509.ParseCertificate(r.Certificate)
	key, keyErr := x509.ParseECPrivateKey(r.Key)
	if err := errors.Join(leafErr, keyErr); err != nil {
		return nil, problem.New(problem.Internal, "%s is damaged: %w", path, err).Next("delete it, and sbx makes another")
	}
	return &tls.Certificate{Certificate: [][]byte{r.Certificate}, PrivateKey: key, Leaf: leaf}, nil
}

func (s Store) makeAuthority(ctx context.Context, path string, r *authorityRecord) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	held, err := lock.Wait(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer held.Close()
	if err := durable.ReadRecord(path, format, r); !errors.Is(err, fs.ErrNotExist) {
		return err // another supervisor was first
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "sbx secrets " + rand.Text()[:8]},
		NotBefore: time.Now().AddDate(0, 0, -7), NotAfter: time.Now().AddDate(30, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}
	if r.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err != nil {
		return err
	}
	if r.Key, err = x509.MarshalECPrivateKey(key); err != nil {
		return err
	}
	return s.write(path, r)
}
