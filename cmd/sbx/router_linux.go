package main

import (
	"context"
	"log/slog"

	"sbx/cmd/sbx/internal/router"
	"sbx/internal/state/layout"
)

func (a *app) runRouter(ctx context.Context, f routerFlags) error {
	home, err := layout.FindHome()
	if err != nil {
		return err
	}
	return router.Run(ctx, router.Options{
		Listen: f.listen, ProbeListen: f.probeListen, Cert: f.cert, Key: f.key, PeerTLS: f.peerTLS, AdminTokenFile: f.adminTokenFile, Drain: f.drain,
		SSHListen: f.sshListen, Domain: f.domain, Home: home, Log: slog.New(slog.NewTextHandler(a.stderr, nil)),
	})
}
