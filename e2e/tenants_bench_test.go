package e2e

import (
	"io"
	"testing"

	"sbx/e2e/internal/rig"
	"sbx/pkg/api"
	"sbx/pkg/client"
)

// BenchmarkTenant shows what the second daemon costs: both sides come in over TCP with a token.
func BenchmarkTenant(b *testing.B) {
	h := share(rig.New(b))
	h.tenant("web")
	for _, side := range []struct{ name, tenant string }{{"operator", ""}, {"tenant", "web"}} {
		token, err := h.Client().CreateToken(b.Context(), api.TokenRequest{Name: side.name, Scope: api.Scope{Tenant: side.tenant}})
		rig.Must(b, err)
		c, err := client.New(client.Options{Host: h.url, Token: token.Secret})
		rig.Must(b, err)
		_, err = c.Create(b.Context(), api.CreateRequest{Name: "a"})
		rig.Must(b, err)
		run := func(b *testing.B, argv ...string) {
			for b.Loop() {
				exit, err := c.Run(b.Context(), "a", api.ExecRequest{Argv: argv}, client.Streams{Stdout: io.Discard})
				rig.Must(b, err)
				rig.Equal(b, "the exit code", exit.Code, 0)
			}
		}
		b.Run("create and rm/"+side.name, func(b *testing.B) {
			for b.Loop() {
				_, err := c.Create(b.Context(), api.CreateRequest{Name: "b"})
				rig.Must(b, err)
				rig.Must(b, c.Remove(b.Context(), "b", api.RemoveRequest{Force: true}))
			}
		})
		b.Run("exec/"+side.name, func(b *testing.B) { run(b, "true") })
		b.Run("output/"+side.name, func(b *testing.B) {
			b.SetBytes(64 << 20)
			run(b, "head", "-c", "64M", "/dev/zero")
		})
	}
}
