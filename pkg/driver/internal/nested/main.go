// Command nested runs the tests of the given packages on KVM: directly where
// the host has it, and otherwise in an emulated machine that has.
//
//	go run ./pkg/driver/internal/nested [-run REGEXP] PACKAGE...
//
// In the emulated machine the tests run as an ordinary user in the kvm group.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"time"

	"sbx/internal/base/problem"
	"sbx/internal/state/layout"
	"sbx/internal/sys/host"
	"sbx/internal/sys/payload"
)

// A job is what the emulated machine is to do. Paths are the machine's.
type job struct {
	Env      []string
	Commands []command
}

type command struct {
	Dir  string
	Args []string
}

// Paths in the emulated machine.
const (
	jobFile    = "/job.json"
	passedFile = "/passed"
	homeDir    = "/home/tester"
	cacheDir   = homeDir + "/cache"
	sourceDir  = homeDir + "/src"
	smallDir   = "/small"
	reflinkDir = "/reflinks"
)

func main() {
	// This program is the emulated machine's init, too.
	if len(os.Args) > 1 && os.Args[1] == payload.Role && os.Getpid() == 1 {
		serve()
	}
	run := flag.String("run", "", "run only the tests that match")
	limit := flag.Duration("timeout", time.Hour, "give up after this long")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := test(ctx, flag.Args(), *run, *limit)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "nested:", err, problem.From(err).Hint)
		os.Exit(1)
	}
}

func test(ctx context.Context, packages []string, run string, limit time.Duration) error {
	if len(packages) == 0 {
		return errors.New("name the packages to test")
	}
	firecracker, err := exec.LookPath(os.Getenv("SBX_FIRECRACKER"))
	if err == nil {
		firecracker, err = filepath.Abs(firecracker)
	}
	if err != nil {
		return fmt.Errorf("set SBX_FIRECRACKER to a Firecracker binary: %w", err)
	}
	flags := []string{"-test.v", "-test.run=" + run, "-test.timeout=" + limit.String()}
	noKVM := host.ProbeKVM()
	if noKVM == nil {
		fmt.Println("Testing on this host's KVM.")
		cmd := show(exec.CommandContext(ctx, "go", append(append([]string{"test", "-count=1", "-p=1"}, packages...), flags...)...))
		cmd.Env = append(os.Environ(), "SBX_FIRECRACKER="+firecracker, "SBX_TEST_KVM=1")
		return cmd.Run()
	}
	fmt.Printf("Testing in an emulated machine, because %v. Timings there mean nothing.\n", noKVM)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	cache, err := testCache()
	if err != nil {
		return err
	}
	return nest(ctx, cache, firecracker, packages, flags)
}

func testCache() (layout.Cache, error) {
	if dir := os.Getenv("SBX_TEST_CACHE"); dir != "" {
		dir, err := filepath.Abs(dir)
		return layout.Cache(dir), err
	}
	dir, err := os.UserCacheDir()
	return layout.Cache(filepath.Join(dir, "sbx-test")), err
}

func show(cmd *exec.Cmd) *exec.Cmd {
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}
