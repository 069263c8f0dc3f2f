package client

import (
	"context"
	"net/http"
	"strconv"

	"sbx/pkg/api"
)

// AsTenant gives the same client, whose calls act on that tenant's workspaces. "" is the caller's own.
func (c *Client) AsTenant(name string) *Client {
	other := *c
	other.options.Tenant = name
	return &other
}

// Tenants describes every tenant, by name.
func (c *Client) Tenants(ctx context.Context) ([]api.Tenant, error) {
	return list[api.Tenant](ctx, c, "/v1/tenants?")
}

// Tenant describes one.
func (c *Client) Tenant(ctx context.Context, name string) (api.Tenant, error) {
	return call[api.Tenant](ctx, c, http.MethodGet, "/v1/tenants/"+segment(name), nil)
}

// CreateTenant makes a tenant, with no tokens yet.
func (c *Client) CreateTenant(ctx context.Context, req api.TenantRequest) (api.Tenant, error) {
	return call[api.Tenant](ctx, c, http.MethodPost, "/v1/tenants", req)
}

// SetQuota replaces the whole of a tenant's quota. What is over it stays.
func (c *Client) SetQuota(ctx context.Context, name string, quota api.Quota) (api.Tenant, error) {
	return call[api.Tenant](ctx, c, http.MethodPut, "/v1/tenants/"+segment(name), quota)
}

// RemoveTenant deletes a tenant, and revokes its tokens and keys. Only a forced removal deletes workspaces, snapshots and volumes.
func (c *Client) RemoveTenant(ctx context.Context, name string, req api.RemoveRequest) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/v1/tenants/"+segment(name)+"?force="+strconv.FormatBool(req.Force), nil)
	return err
}
