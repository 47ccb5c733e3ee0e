#!/usr/bin/env bash
# Runs the named linters, or all of them, and installs any that is missing.
#
#   lint.sh [shell] [python] [helm] [go]

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

# sources PATHSPEC... lists the matching files that git tracks or would track, into the array `files`.
sources() {
	local listed file
	# Naming the repository lets root read a checkout of another owner.
	listed=$(git --git-dir=.git -c core.quotePath=false ls-files --cached --others --exclude-standard -- "$@")
	files=()
	while IFS= read -r file; do
		[[ ! -f $file ]] || files+=("$file")
	done <<<"$listed"
}

# check COMMAND... runs a linter. A finding fails the script at its end, so one run shows them all.
check() {
	say "$(basename "$1") $2"
	"$@" || failed+=("$(basename "$1")")
}

# install_ruff DEST
install_ruff() {
	say "Installing ruff $RUFF_VERSION"
	local prefix=$1.env
	rm -rf "$prefix"
	if have micromamba; then
		micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "ruff=$RUFF_VERSION"
	elif ! { python3 -m venv "$prefix" && "$prefix/bin/pip" install --quiet "ruff==$RUFF_VERSION"; }; then
		die "ruff is missing and pip could not install it: put it on PATH (https://docs.astral.sh/ruff/installation/)"
	fi
	install -D "$prefix/bin/ruff" "$1/ruff"
	rm -rf "$prefix"
}

# install_golangci_lint DEST
install_golangci_lint() {
	say "Building golangci-lint $GOLANGCI_LINT_VERSION; this takes a few minutes, once"
	GOBIN=$1 GOTOOLCHAIN=$GO_TOOLCHAIN CGO_ENABLED=0 nice go install -trimpath -ldflags '-s -w' \
		"github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$GOLANGCI_LINT_VERSION"
}

lint_shell() {
	need shellcheck:shellcheck:ShellCheck
	sources '*.sh' .ci/run
	check shellcheck --external-sources "${files[@]}"
}

lint_python() {
	sources '*.py'
	((${#files[@]} > 0)) || return 0
	need mypy:mypy:python3-mypy
	local ruff
	ruff=$(command -v ruff) || ruff=$(cached ruff "$RUFF_VERSION" install_ruff)/ruff
	check "$ruff" check --no-cache "${files[@]}"
	check "$ruff" format --no-cache --diff "${files[@]}"

	sources '*.py' ':!:*_test.py' ':!:test_*.py' ':!:*/test_*.py' ':!:*/tests/*' ':!:*/testdata/*'
	((${#files[@]} == 0)) || check mypy --config-file=mypy.ini "${files[@]}"
}

lint_helm() {
	check packaging/helm.sh lint --strict --quiet --namespace llm-sandbox --values e2e/testdata/chart/least.yaml packaging/helm
}

lint_go() {
	use_go
	local tools
	tools=$(cached golangci-lint "$GOLANGCI_LINT_VERSION $GO_TOOLCHAIN" install_golangci_lint)
	# It cannot read a standard library that is newer than the Go that built it.
	GOTOOLCHAIN=$GO_TOOLCHAIN check "$tools/golangci-lint" run ./...
}

cd "$REPO"
need git:git:git
(($# > 0)) || set -- shell python helm go
failed=()
for language; do
	case $language in
	shell) lint_shell ;;
	python) lint_python ;;
	helm) lint_helm ;;
	go) lint_go ;;
	*) die "usage: $0 [shell] [python] [helm] [go]" ;;
	esac
done
((${#failed[@]} == 0)) || die "fix the findings of: ${failed[*]}"
