package main

import (
	"context"
	"log/slog"

	"sbx/cmd/sbx/internal/node"
)

func (a *app) runNode(ctx context.Context, f nodeFlags) error {
	home, cache, err := findDirs()
	if err != nil {
		return err
	}
	return node.Run(ctx, node.Options(f), home, cache, slog.New(slog.NewTextHandler(a.stderr, nil)))
}
