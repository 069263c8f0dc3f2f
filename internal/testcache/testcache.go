// Package testcache names the cache that tests share, so that the template is built once for them all.
package testcache

import (
	"os"
	"path/filepath"
	"testing"

	"sbx/internal/layout"
)

// Dir is $SBX_TEST_CACHE, or sbx-test in the user's cache directory.
func Dir(t testing.TB) layout.Cache {
	t.Helper()
	if dir := os.Getenv("SBX_TEST_CACHE"); dir != "" {
		return layout.Cache(dir)
	}
	base, err := os.UserCacheDir()
	if err != nil {
		t.Fatalf("set SBX_TEST_CACHE: %v", err)
	}
	return layout.Cache(filepath.Join(base, "sbx-test"))
}
