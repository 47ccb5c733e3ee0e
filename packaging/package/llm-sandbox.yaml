# nfpm's recipe for the .deb and the .rpm. build-packages.sh runs it beside root/, which stage.sh fills.
name: llm-sandbox
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
maintainer: llm-sandbox maintainers <maintainers@llm-sandbox.example>
homepage: https://github.com/llm-sandbox/llm-sandbox
license: Apache-2.0
description: |-
  gVisor sandboxes for model-written code
  A daemon that runs untrusted commands and Python in gVisor sandboxes, behind
  an HTTP API. It brings its own containerd, gVisor and CNI plugins, and leaves
  those of the host alone.
depends: [systemd, dbus, nftables]
recommends: [llm-sandbox-image, ca-certificates]

contents:
  - {src: root/usr/lib/llm-sandbox, dst: /usr/lib/llm-sandbox, type: tree}
  - {src: root/usr/libexec/llm-sandbox, dst: /usr/libexec/llm-sandbox, type: tree}
  - {src: ../libexec/llm-sandbox/llm-sandbox, dst: /usr/bin/llm-sandbox, type: symlink}
  - {dst: /etc/llm-sandbox, type: dir}
  - {src: root/etc/llm-sandbox/llm-sandbox.env, dst: /etc/llm-sandbox/llm-sandbox.env, type: config|noreplace}
  - {src: root/usr/lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: root/usr/lib/sysusers.d/*, dst: /usr/lib/sysusers.d/}
  - {src: root/usr/share/doc/llm-sandbox, dst: /usr/share/doc/llm-sandbox, type: tree}
  - {src: root/usr/share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: root/usr/share/bash-completion/completions/*, dst: /usr/share/bash-completion/completions/}
  - {src: root/usr/share/fish/vendor_completions.d/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: root/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {src: root/usr/share/zsh/site-functions/*, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: package/lintian-overrides, dst: /usr/share/lintian/overrides/llm-sandbox, packager: deb, file_info: {mode: 0644}}
  - {src: changelog.gz, dst: /usr/share/doc/llm-sandbox/changelog.Debian.gz, packager: deb}

scripts:
  postinstall: package/postinstall.sh
  preremove: package/preremove.sh
  postremove: package/postremove.sh

deb: {compression: gzip}
rpm: {compression: zstd}
