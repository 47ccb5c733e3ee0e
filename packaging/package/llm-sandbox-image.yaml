# nfpm's recipe for the default image, which changes at another pace than the daemon.
name: llm-sandbox-image
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
maintainer: llm-sandbox maintainers <maintainers@llm-sandbox.example>
homepage: https://github.com/llm-sandbox/llm-sandbox
license: Apache-2.0 and those of the packages in the image
description: |-
  default image for llm-sandbox
  Debian with Python, data libraries and common tools, as an OCI archive that
  the llm-sandbox daemon imports. With it a host needs no container registry.

contents:
  - {dst: /usr/lib/llm-sandbox, type: dir}
  - {src: image.tar, dst: /usr/lib/llm-sandbox/image.tar, file_info: {mode: 0644}}
  - {dst: /usr/share/doc/llm-sandbox-image, type: dir}
  - {src: package/copyright, dst: /usr/share/doc/llm-sandbox-image/copyright, file_info: {mode: 0644}}
  - {src: package/image-lintian-overrides, dst: /usr/share/lintian/overrides/llm-sandbox-image, packager: deb, file_info: {mode: 0644}}
  - {src: changelog.gz, dst: /usr/share/doc/llm-sandbox-image/changelog.Debian.gz, packager: deb}

scripts:
  postinstall: package/image-postinstall.sh

deb: {compression: gzip}
rpm: {compression: zstd}
