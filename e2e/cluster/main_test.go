// Package cluster tests routers and nodes, under the chart, with a real API server, store and guests.
package cluster

import (
	"os"
	"testing"

	"sbx/e2e/internal/clusterrig"
)

func TestMain(m *testing.M) { os.Exit(clusterrig.Main(m, "base", "e2b-base")) }
