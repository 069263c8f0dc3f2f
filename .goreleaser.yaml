version: 2
project_name: sbx

before:
  hooks:
    - go run ./cmd/sbx manual bin/man
    - sh -c 'gzip -9nf bin/man/*.1'
    - rm -rf bin/release
    - mkdir bin/release
    - sh -c 'PATH=$PWD/bin/cluster/bin:$PATH helm package packaging/helm/sbx --version {{ .Version }} --app-version {{ .Version }} -d bin/release'

builds:
  - main: ./cmd/sbx
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X sbx/internal/base/version.release={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    hooks:
      # The container image, for the architecture of the host that builds it.
      post: >-
        sh -c '[ {{ .Os }}/{{ .Arch }} != linux/{{ .Runtime.Goarch }} ] ||
        go run ./packaging/image -sbx "{{ .Path }}" -version {{ .Version }} -o bin/release/sbx_{{ .Version }}_image_{{ .Arch }}.tar'

archives:
  - formats: [tar.gz]
    files:
      - LICENSE
      - README.md
      - CONTRIBUTING.md
      - docs
      - completions/*
      - packaging/sbx.service
      - {src: bin/man/*.gz, dst: man, strip_parent: true}

nfpms:
  - formats: [deb, rpm]
    description: Persistent, isolated workspaces that pause, snapshot and fork while they run
    license: Apache-2.0
    maintainer: The sbx authors
    section: devel
    dependencies: [git, ca-certificates]
    overrides:
      deb:
        recommends: [e2fsprogs, mmdebstrap, openssh-client, uidmap]
        suggests: [qemu-system-x86]
        scripts: {postinstall: packaging/postinst, preremove: packaging/prerm}
      rpm:
        recommends: [e2fsprogs, openssh-clients]
        suggests: [qemu-system-x86-core]
    contents:
      - {src: completions/sbx.bash, dst: /usr/share/bash-completion/completions/sbx}
      - {src: completions/_sbx, dst: /usr/share/zsh/vendor-completions/_sbx, packager: deb}
      - {src: completions/_sbx, dst: /usr/share/zsh/site-functions/_sbx, packager: rpm}
      - {src: completions/sbx.fish, dst: /usr/share/fish/vendor_completions.d/sbx.fish}
      - {src: bin/man/*.gz, dst: /usr/share/man/man1/}
      - {src: packaging/sbx.service, dst: /usr/lib/systemd/user/sbx.service}
      - {src: packaging/apparmor/usr.bin.sbx, dst: /usr/share/sbx/apparmor/usr.bin.sbx, packager: deb}
      - {src: docs, dst: /usr/share/doc/sbx, type: tree}
      - {src: LICENSE, dst: /usr/share/doc/sbx/copyright}

checksum:
  name_template: checksums.txt
  extra_files: [{glob: bin/release/*}]

release:
  extra_files: [{glob: bin/release/*}]

snapshot:
  version_template: "{{ incpatch .Version }}-dev.{{ .ShortCommit }}"

changelog:
  use: git
