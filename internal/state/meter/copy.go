package meter

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"sbx/internal/sys/durable"
)

// maxCopy is far more than a book's periods come to.
const maxCopy = 512 << 20

type closedBook struct {
	Format int       `json:"format"`
	At     time.Time `json:"at"`
	record
}

// Copy gives the account up to now, for keeping elsewhere. Nothing in a copy goes on costing.
func (b *Book) Copy(now time.Time) ([]byte, error) {
	closed := &Book{recent: slices.Concat(b.recent, b.open(now, 0)), periods: b.periods}
	closed.compact(now)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(w).Encode(closedBook{format, now.UTC(), record{Recent: closed.recent, Periods: closed.periods}}), w.Close())
	return packed.Bytes(), err
}

// ReadCopy reads what [Book.Copy] gave, and says when that was.
func ReadCopy(packed []byte) (_ *Book, at time.Time, _ error) {
	var closed closedBook
	r, err := gzip.NewReader(bytes.NewReader(packed))
	var text []byte
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(r, maxCopy)) // to the end, where the checksum is
	}
	if err == nil {
		err = json.Unmarshal(text, &closed)
	}
	switch {
	case err != nil:
		return nil, at, fmt.Errorf("the copy of the account is damaged: %w", err)
	case closed.Format > format:
		return nil, at, fmt.Errorf("the copy of the account %w", durable.ErrNewer)
	}
	return closed.book(), closed.At, nil
}
