//go:build !linux

package main

import "context"

func (*app) runRouter(context.Context, routerFlags) error { return canHost() }
