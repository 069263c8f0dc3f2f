//go:build !linux

package main

import "context"

func (*app) runNode(context.Context, nodeFlags) error { return canHost() }
