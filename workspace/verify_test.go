package workspace

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"sbx/internal/state/layout"
	"sbx/internal/state/machine"
	"sbx/internal/sys/filesum"
)

// meanwhile does something when it is first asked whether to go on, which is in the middle of reading a file.
type meanwhile struct {
	context.Context
	do func()
}

func (m meanwhile) Err() error {
	m.do()
	return m.Context.Err()
}

func TestAWakeAndAPauseDuringACheckAreNoDamage(t *testing.T) {
	dir := layout.Machine(t.TempDir())
	write := func(name, text string) error {
		return os.WriteFile(filepath.Join(dir.Memory(), name), []byte(text), 0o600)
	}
	pause := func(pages string, at time.Time) {
		err := errors.Join(os.RemoveAll(dir.Memory()), os.Mkdir(dir.Memory(), 0o700), write("first", pages), write("second", pages))
		_, sumErr := filesum.Write(t.Context(), dir.Memory(), nil)
		if err := errors.Join(err, sumErr, machine.Memory{SavedAt: at}.Write(dir.Memory())); err != nil {
			t.Error(err)
		}
	}
	pause("before", time.Unix(1, 0))
	ctx := meanwhile{t.Context(), sync.OnceFunc(func() { pause("after", time.Unix(2, 0)) })}
	if check := verifyMemory(ctx, whole("w"), dir); check.Status != "ok" {
		t.Errorf("sound memory gave %+v", check)
	}
	if err := write("second", "AFTER"); err != nil {
		t.Fatal(err)
	}
	if check := verifyMemory(t.Context(), whole("w"), dir); check.Status != "fail" {
		t.Errorf("damaged memory gave %+v", check)
	}
}
