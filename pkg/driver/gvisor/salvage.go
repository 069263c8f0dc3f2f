package gvisor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"sbx/internal/base/problem"
	"sbx/pkg/driver"
	"sbx/pkg/driver/internal/store"
)

func (*gvisor) Salvage(ctx context.Context, disk, dst string) (string, error) {
	if !store.IsDisk(disk) {
		return "", driver.ErrOtherDriver
	}
	return "", store.Salvage(ctx, disk, dst)
}

func (*gvisor) CheckDisk(ctx context.Context, dir string) error {
	err := store.Check(ctx, dir)
	if errors.Is(err, store.ErrHeadCopied) {
		return fmt.Errorf("%w: %w", err, driver.ErrNothingLost)
	}
	return err
}

// explainDamage goes by the text, which is all that a sandbox sends of an error.
func explainDamage(err error) error {
	if err != nil && strings.Contains(err.Error(), store.ErrDamaged.Error()) {
		return problem.New(problem.Conflict, "%w", err).Next("`sbx doctor --state` says what can be saved")
	}
	return err
}
