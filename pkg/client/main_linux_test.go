package client_test

import (
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sbx/internal/testkit/testcache"
)

// TestMain gives the examples a real sbx, with a state directory of their own.
func TestMain(m *testing.M) {
	if flag.Parse(); testing.Short() {
		log.Print("NOT TESTED: the examples need guests; `make test` runs them")
		if err := flag.Set("test.skip", "^Example"); err != nil {
			log.Fatal(err)
		}
		m.Run()
		return
	}
	dir := must(os.MkdirTemp("", "sbx-examples"))
	defer os.RemoveAll(dir)
	if out, err := exec.Command("go", "build", "-o", dir, "sbx/cmd/sbx").CombinedOutput(); err != nil {
		log.Fatalf("%v\n%s", err, out)
	}
	for name, value := range map[string]string{
		"PATH": dir + ":" + os.Getenv("PATH"), "SBX_HOME": filepath.Join(dir, "state"), "SBX_CACHE": string(must(testcache.Find())), "SBX_POOL": "0", "SBX_HOST": "local",
	} {
		os.Setenv(name, value)
	}
	// The examples' workspaces are being removed, which this waits for.
	defer exec.Command("sbx", "daemon", "stop").Run() //nolint:errcheck // it goes by itself once its directory has
	m.Run()
}
