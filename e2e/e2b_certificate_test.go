package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"net/url"
	"path/filepath"
	"testing"

	"sbx/e2e/internal/outside"
	"sbx/e2e/internal/rig"
)

func TestE2BWithTheOperatorsCertificate(t *testing.T) {
	t.Parallel()
	cert, _ := outside.Certificate(t, "api.boxes.test")
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	rig.Must(t, err)
	dir := t.TempDir()
	certFile := filepath.Join(dir, "cert.pem")
	h := rig.New(t, "SBX_E2B_CERT="+certFile, "SBX_E2B_KEY="+filepath.Join(dir, "key.pem"))
	h.WriteFiles(dir, map[string]string{
		"cert.pem": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})),
		"key.pem":  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	})
	env := rig.JSON[map[string]string](h, "e2b", "env")
	listener, err := url.Parse(env["E2B_API_URL"])
	rig.Must(t, err)
	curl := h.Tool(rig.Need(t, "curl"), "-sS", "--noproxy", "*", "--cacert", certFile, "--connect-to", "::"+listener.Host,
		"-H", "X-API-Key: "+env["E2B_API_KEY"], "https://api.boxes.test/v2/sandboxes")
	rig.Equal(t, "the list", h.Output(curl), "[]")
}
