package router

import (
	"context"
	"crypto/sha256"
	"log/slog"
	"net/http"

	"sbx/cmd/sbx/internal/daemon"
	"sbx/cmd/sbx/internal/daemon/preview"
	"sbx/cmd/sbx/internal/e2b"
	"sbx/cmd/sbx/internal/principal"
	"sbx/pkg/api"
)

// everything serves previews and the E2B API on the API's own address.
func (r *Router) everything() http.Handler {
	own, previews, sandboxes := r.handler(), r.measured("preview", r.previews().ServeHTTP), r.measured("e2b", r.e2b.Handler(nil).ServeHTTP)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case preview.IsRequest(req):
			previews(w, req)
		// Without a domain a preview could make a sandbox's file its service worker, and see the tokens of later previews.
		case e2b.IsCall(req) && (r.domain != "" || req.Header.Get("Service-Worker") == ""):
			sandboxes(w, req)
		default:
			own.ServeHTTP(w, req)
		}
	})
}

func (r *Router) previews() *preview.Public {
	return &preview.Public{Domain: r.domain, Maker: r.previewMaker, Client: r.Client, Log: slog.NewLogLogger(r.log.Handler(), slog.LevelDebug)}
}

func (r *Router) previewMaker(token, tenant string) (principal.Principal, []byte, bool) {
	if token == adminName {
		secret := r.tokens.admin()
		digest := sha256.Sum256([]byte(secret))
		return principal.Principal{Token: adminName}, digest[:], secret != ""
	}
	who, digest, valid := r.tokens.store().Digest(token)
	return who, digest, valid && who.Tenant == tenant
}

func (r *Router) createPreview(ctx context.Context, c *call, req api.PortRequest) (api.Preview, error) {
	port, err := daemon.CheckPort(req)
	if err != nil {
		return api.Preview{}, err
	}
	return r.previews().Address(ctx, c.Request, c.who, c.name, port)
}
