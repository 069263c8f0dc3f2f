package layerstore

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"sbx/internal/base/problem"
	"sbx/internal/base/units"
	"sbx/internal/state/machine"
	"sbx/internal/sys/durable"
)

const (
	format      = 1
	maxManifest = 128 << 20
	// maxInline is the size up to which a file is in the manifest. That includes the small ones that drivers rewrite in place.
	maxInline = 8 << 10
)

// A Manifest is a machine directory, and what its owner has to say of it.
type Manifest struct {
	Format int    `json:"format"`
	Files  []File `json:"files"`
	// About is the caller's.
	About json.RawMessage `json:"about,omitempty"`
	// Sealed is encrypted, and vouches for the rest. See [Manifest.Seal].
	Sealed []byte `json:"sealed,omitempty"`

	digest string
}

// A File has its contents in Data if it is small, and otherwise in Layers, by ascending window.
type File struct {
	// Path is within the machine directory.
	Path       string  `json:"path"`
	Length     int64   `json:"length"`
	Executable bool    `json:"executable,omitempty"`
	Data       []byte  `json:"data,omitempty"`
	Layers     []Layer `json:"layers,omitempty"`
}

func (f File) dataBytes() int64 {
	n := int64(len(f.Data))
	for _, l := range f.Layers {
		n += l.Bytes
	}
	return n
}

// DataBytes is the size of the files without their holes.
func (m *Manifest) DataBytes() (n int64) {
	for _, f := range m.Files {
		n += f.dataBytes()
	}
	return n
}

// Digest is that of the object which it was read from or sent as.
func (m *Manifest) Digest() string { return m.digest }

// Contents is equal for manifests whose files are.
func (m *Manifest) Contents() string {
	text, _ := json.Marshal(m.Files) // nothing in them can fail
	return digestOf(text)
}

// Distrust takes away the permission to run its files.
func (m *Manifest) Distrust() {
	for i := range m.Files {
		m.Files[i].Executable = false
	}
}

// Omit leaves out a file, or a directory with all that is in it.
func (m *Manifest) Omit(name string) {
	m.Files = slices.DeleteFunc(m.Files, func(f File) bool { return strings.HasPrefix(f.Path+"/", name+"/") })
}

// Has reports whether a file or a directory is in it.
func (m *Manifest) Has(name string) bool {
	return slices.ContainsFunc(m.Files, func(f File) bool { return strings.HasPrefix(f.Path+"/", name+"/") })
}

func (m *Manifest) addLayersTo(set map[string]bool) {
	for _, f := range m.Files {
		for _, l := range f.Layers {
			set[l.SHA256] = true
		}
	}
}

// Seal encrypts secret under a 32-byte key, so that it opens only beside these Files and this About.
func (m *Manifest) Seal(key, secret []byte) {
	m.Sealed = newCipher(key).Seal(nil, nil, secret, m.vouchedFor())
}

// Unseal fails for a manifest that was sealed with another key or none, or has been changed since.
func (m *Manifest) Unseal(key []byte) (secret []byte, ok bool) {
	secret, err := newCipher(key).Open(nil, nil, m.Sealed, m.vouchedFor())
	return secret, err == nil
}

// vouchedFor has About as it is encoded, which is the same before it is sent and after it is read.
func (m *Manifest) vouchedFor() []byte {
	about, _ := json.Marshal(m.About) // what is not JSON is never sent or read
	return append([]byte(m.Contents()), about...)
}

func newCipher(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(key[:32]) // only another size fails
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

func (m *Manifest) encode() ([]byte, error) {
	m.Format = format
	text, err := json.Marshal(m)
	if len(text) > maxManifest {
		return nil, problem.New(problem.Invalid, "%s is more than a store takes in one piece", units.FormatSize(m.DataBytes())).Next("export it to a file")
	}
	packed := pack(text)
	m.digest = digestOf(packed)
	return packed, err
}

var errDamaged = errors.New("is damaged")

// decodeManifest takes a stranger's bytes.
func decodeManifest(packed []byte) (*Manifest, error) {
	m := &Manifest{digest: digestOf(packed)}
	text, err := decoder().DecodeAll(packed, nil)
	if err == nil {
		err = json.Unmarshal(text, m)
	}
	if m.Format > format {
		return nil, fmt.Errorf("%w: it has format %d, and this one reads up to %d", durable.ErrNewer, m.Format, format)
	}
	if err == nil {
		err = m.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return m, nil
}

func (m *Manifest) check() error {
	if m.Format < 1 || len(m.Files) > machine.MaxFiles {
		return fmt.Errorf("it has no format number, or more than %d files", machine.MaxFiles)
	}
	isDir := map[string]bool{}
	for _, f := range m.Files {
		if err := f.check(); err != nil {
			return err
		}
		if _, taken := isDir[f.Path]; taken {
			return fmt.Errorf("it has %.200q twice", f.Path)
		}
		isDir[f.Path] = false
		for dir := path.Dir(f.Path); dir != "."; dir = path.Dir(dir) {
			if was, taken := isDir[dir]; taken && !was {
				return fmt.Errorf("it has %.200q twice", dir)
			}
			isDir[dir] = true
		}
	}
	return nil
}

func (f File) check() error {
	if !machine.PlainPath(f.Path) {
		return fmt.Errorf("it has the path %.200q, which leaves its root or is not part of a machine", f.Path)
	}
	fits := f.Length >= 0 && f.Length <= machine.MaxLength(f.Path)
	if f.Length <= maxInline {
		fits = fits && int64(len(f.Data)) == f.Length && len(f.Layers) == 0
	} else {
		fits = fits && len(f.Data) == 0
	}
	last := int64(-1)
	for _, l := range f.Layers {
		fits = fits && l.Window > last && l.Window <= (f.Length-1)/windowSize && l.Bytes > 0 && l.Bytes <= windowSize && isDigest(l.SHA256)
		last = l.Window
	}
	if !fits {
		return fmt.Errorf("the sizes of %.200q are impossible", f.Path)
	}
	return nil
}

func isDigest(text string) bool {
	return len(text) == 64 && strings.Trim(text, "0123456789abcdef") == ""
}
