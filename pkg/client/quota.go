package client

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"sbx/pkg/api"
)

// Quota gives the caller's quota, and what counts against it now.
func (c *Client) Quota(ctx context.Context) (api.QuotaStatus, error) {
	return call[api.QuotaStatus](ctx, c, http.MethodGet, "/v1/quota", nil)
}

// ApplyQuota returns when every running guest is held to the egress ceiling that is stored now.
func (c *Client) ApplyQuota(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/quota/apply", nil)
	return err
}

// Account gives what has been used over time. [Client.Usage] is what takes up the disk now.
func (c *Client) Account(ctx context.Context, req api.AccountRequest) (api.Account, error) {
	query := url.Values{}
	for name, value := range map[string]string{"tenant": req.Tenant, "by": req.By} {
		if value != "" {
			query.Set(name, value)
		}
	}
	for name, at := range map[string]time.Time{"since": req.Since, "until": req.Until} {
		if !at.IsZero() {
			query.Set(name, at.UTC().Format(time.RFC3339Nano))
		}
	}
	return call[api.Account](ctx, c, http.MethodGet, "/v1/account?"+query.Encode(), nil)
}

// SettleQuota has the daemon tell its cluster's node what it uses, so that the node can give back the rest of its share.
func (c *Client) SettleQuota(ctx context.Context) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/v1/quota/settle", nil)
	return err
}
