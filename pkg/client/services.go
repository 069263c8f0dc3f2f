package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"sbx/pkg/api"
)

// Services lists a workspace's Compose services. It wakes the workspace, if that has any.
func (c *Client) Services(ctx context.Context, name string) ([]api.Service, error) {
	return call[[]api.Service](ctx, c, http.MethodGet, workspacePath(name, "/services"), nil)
}

// StartServices starts those that do not run, and what they depend on, and waits until they are ready. None means all.
func (c *Client) StartServices(ctx context.Context, name string, services ...string) ([]api.Service, error) {
	return c.controlServices(ctx, name, "start", services)
}

// StopServices stops services until they are started or the workspace boots. None means all.
func (c *Client) StopServices(ctx context.Context, name string, services ...string) ([]api.Service, error) {
	return c.controlServices(ctx, name, "stop", services)
}

// RestartServices is StopServices and then StartServices.
func (c *Client) RestartServices(ctx context.Context, name string, services ...string) ([]api.Service, error) {
	return c.controlServices(ctx, name, "restart", services)
}

func (c *Client) controlServices(ctx context.Context, name, verb string, services []string) ([]api.Service, error) {
	return call[[]api.Service](ctx, c, http.MethodPost, workspacePath(name, "/services/"+verb), api.ServicesRequest{Services: services})
}

// ServiceLogs gives a service's output, and with follow what is added to it. It wakes the workspace.
func (c *Client) ServiceLogs(ctx context.Context, name, service string, follow bool) (io.ReadCloser, error) {
	path := workspacePath(name, "/services/"+url.PathEscape(service)+"/logs")
	if follow {
		path += "?follow=true"
	}
	return c.download(ctx, path)
}
