package main

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// packages are what sbx runs on a host. tini reaps the supervisors that outlive their daemon.
const packages = "ca-certificates,e2fsprogs,git,git-lfs,openssh-client,tini"

// bootstrap makes a small Debian, from the same mirror and release as the template.
func bootstrap(ctx context.Context, scratch, template string) (string, error) {
	sources, err := readEntry(template, "etc/apt/sources.list")
	if err != nil {
		return "", fmt.Errorf("find the template's mirror: %w", err)
	}
	system, err := os.Create(filepath.Join(scratch, "system.tar"))
	if err != nil {
		return "", err
	}
	defer system.Close()
	cmd := exec.CommandContext(ctx, "mmdebstrap", "--variant=apt", "--format=tar", "--include="+packages, "--skip=output/dev,check/signed-by",
		"--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
		"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-include=/usr/share/doc/*/copyright",
		// Nothing of this host stays, and nothing lets a tenant's user become root.
		`--customize-hook=: >"$1/etc/hostname"; rm -f "$1/etc/resolv.conf"; : >"$1/etc/resolv.conf"`,
		`--customize-hook=find "$1/usr" -type f -perm /6000 -exec chmod ug-s {} +`,
		suite(sources), "-", "-")
	var log bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(sources), system, &log
	// It must get to unmount what it has mounted.
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("mmdebstrap: %w\n%s", err, &log)
	}
	return system.Name(), nil
}

// suite gives that of the first source, which follows its address.
func suite(sources string) string {
	_, rest, _ := strings.Cut(sources, "://")
	return append(strings.Fields(rest), "", "")[1]
}

func readEntry(archive, name string) (string, error) {
	f, err := os.Open(archive)
	if err != nil {
		return "", err
	}
	defer f.Close()
	for entries := tar.NewReader(f); ; {
		header, err := entries.Next()
		if err != nil {
			return "", fmt.Errorf("%s in %s: %w", name, archive, err)
		}
		if path.Clean(header.Name) == name {
			text, err := io.ReadAll(entries)
			return string(text), err
		}
	}
}
