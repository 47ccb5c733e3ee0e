#!/usr/bin/env bash
# Runs the pinned helm with these arguments, and installs it first if the cache lacks it.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

# install_helm DEST
install_helm() {
	say "Installing helm $HELM_VERSION"
	if have micromamba; then
		micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "kubernetes-helm=$HELM_VERSION"
	else
		use_go
		GOBIN=$1/bin GOTOOLCHAIN=auto CGO_ENABLED=0 go install -trimpath -ldflags '-s -w' "helm.sh/helm/v${HELM_VERSION%%.*}/cmd/helm@v$HELM_VERSION"
	fi
}

tools=$(cached helm "$HELM_VERSION" install_helm)
exec "$tools/bin/helm" "$@"
