// Package testcache names the cache that tests share, so that the template is built once for them all.
package testcache

import (
	"os"
	"path/filepath"
	"testing"

	"sbx/internal/state/layout"
)

// Find gives $SBX_TEST_CACHE, or sbx-test in the user's cache directory.
func Find() (layout.Cache, error) {
	if dir := os.Getenv("SBX_TEST_CACHE"); dir != "" {
		return layout.Cache(dir), nil
	}
	base, err := os.UserCacheDir()
	return layout.Cache(filepath.Join(base, "sbx-test")), err
}

// Dir is Find for a test.
func Dir(t testing.TB) layout.Cache {
	t.Helper()
	dir, err := Find()
	if err != nil {
		t.Fatalf("set SBX_TEST_CACHE: %v", err)
	}
	return dir
}
