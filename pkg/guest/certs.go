package guest

import (
	"bytes"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"sbx/internal/proto/agentproto"
)

const (
	certsDigestFile = "etc/sbx/ca-digest"
	// addedCertsFile is where update-ca-certificates finds our certificates,
	// and how we know which to withdraw when the host stops naming them.
	addedCertsFile = "usr/local/share/ca-certificates/sbx.crt"

	debianBundle = "etc/ssl/certs/ca-certificates.crt"
	redHatBundle = "etc/pki/tls/certs/ca-bundle.crt"
	// redHatAnchors is what update-ca-trust reads.
	redHatAnchors = "etc/pki/ca-trust/source/anchors"
)

func installedCertsDigest(root string) string {
	digest, _ := readFile(filepath.Join(root, certsDigestFile))
	return string(digest)
}

// installCerts makes the bundle under root hold the image's certificates and
// the wanted ones, and returns warnings. It parses no X.509 and runs no tool,
// which would take many seconds under emulation.
func installCerts(root string, wanted []byte) []string {
	if err := mergeCerts(root, wanted); err != nil {
		return []string{"add the host's certificate authorities: " + err.Error()}
	}
	return nil
}

func mergeCerts(root string, wanted []byte) error {
	bundlePath := filepath.Join(root, debianBundle)
	for _, candidate := range []string{redHatBundle, debianBundle} {
		if resolved, err := filepath.EvalSymlinks(filepath.Join(root, candidate)); err == nil {
			bundlePath = resolved
		}
	}
	bundle, err := readFile(bundlePath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	previous, _ := readFile(filepath.Join(root, addedCertsFile))
	for _, cert := range splitCerts(previous) {
		bundle = bytes.Replace(bundle, encodeCert(cert), nil, 1)
	}
	present := map[string]bool{}
	for _, cert := range splitCerts(bundle) {
		present[string(cert)] = true
	}
	var added []byte
	for _, cert := range splitCerts(wanted) {
		if !present[string(cert)] {
			present[string(cert)] = true
			added = append(added, encodeCert(cert)...)
		}
	}
	if len(bundle) > 0 && !bytes.HasSuffix(bundle, []byte("\n")) {
		bundle = append(bundle, '\n')
	}

	records := []string{filepath.Join(root, addedCertsFile)}
	if anchors := filepath.Join(root, redHatAnchors); exists(anchors) {
		records = append(records, filepath.Join(anchors, "sbx.crt"))
	}
	for _, record := range records {
		if len(added) == 0 {
			os.Remove(record)
		} else if err := updateFile(record, added, 0o644); err != nil {
			return err
		}
	}
	if err := updateFile(bundlePath, append(bundle, added...), 0o644); err != nil {
		return err
	}
	// The variables that the host sets name Debian's path, whatever the image.
	if debian := filepath.Join(root, debianBundle); !exists(debian) {
		if err := errors.Join(os.MkdirAll(filepath.Dir(debian), 0o755), os.RemoveAll(debian), os.Symlink("/"+redHatBundle, debian)); err != nil {
			return err
		}
	}
	return updateFile(filepath.Join(root, certsDigestFile), []byte(agentproto.CertsDigest(wanted)), 0o644)
}

func splitCerts(data []byte) (certs [][]byte) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certs = append(certs, block.Bytes)
		}
	}
	return certs
}

func encodeCert(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
