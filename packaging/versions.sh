# shellcheck shell=bash disable=SC2034 # Read by the scripts that source this file.
# Every pinned version. Cache keys include these values, so a change here rebuilds what it affects.

# gVisor is taken from its "go" branch, which builds without Bazel and has no tags.
GVISOR_VERSION=v0.0.0-20261203234649-79e94b173005
GVISOR_TOOLCHAIN=go1.27.3

CONTAINERD_VERSION=v2.4.2
CNI_PLUGINS_VERSION=v1.10.0
# Builds containerd, the CNI plugins and golangci-lint.
GO_TOOLCHAIN=go1.26.8

DEBIAN_SUITE=trixie

NFPM_VERSION=v2.48.0
GOLANGCI_LINT_VERSION=v2.15.0
RUFF_VERSION=0.16.9
HELM_VERSION=4.2.0

# The cluster of `make test-k8s`.
KUBERNETES_VERSION=1.34.3
ETCD_VERSION=3.4.16
COREDNS_VERSION=1.8.4
