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

// Dir is Find for a test. Every guest needs the template, so this is where -short leaves out the tests on guests.
func Dir(t testing.TB) layout.Cache {
	t.Helper()
	if testing.Short() {
		t.Skip("NOT TESTED: this needs a guest or its template; `make test` runs it")
	}
	dir, err := Find()
	if err != nil {
		t.Fatalf("set SBX_TEST_CACHE: %v", err)
	}
	return dir
}
