#!/usr/bin/env bash
# Does what the packages do, for a distribution with systemd but neither dpkg nor rpm.
#
#   install.sh install|uninstall
#
# With DESTDIR it only copies or removes the files below that folder.

# shellcheck source=packaging/lib.sh
source "$(dirname "$0")/lib.sh"

dest=${DESTDIR:-}
settings=etc/llm-sandbox/llm-sandbox.env

# hook NAME ARGUMENT runs a script of the package as rpm would.
hook() { [[ -n $dest ]] || "$REPO/packaging/package/$1.sh" "$2"; }

install_files() {
	local image versions=1
	[[ ! -e $dest/usr/lib/llm-sandbox/llm-sandbox ]] || versions=2
	[[ -n $dest ]] || need nft:nftables:nftables
	root=$(mktemp -d)
	trap 'rm -rf "$root"' EXIT
	"$REPO/packaging/stage.sh" "$(host_arch)" "$(package_version)" "$root"
	image=$(cached_image)
	cp --reflink=auto "$image" "$root/usr/lib/llm-sandbox/image.tar"
	[[ ! -e $dest/$settings ]] || rm "$root/$settings"

	say "Installing into ${dest:-/}"
	mkdir -p "$dest/"
	# A program that is running can be replaced, but not written to.
	cp -RP --remove-destination "$root"/{etc,usr} "$dest/"
	[[ -n $dest ]] || ! have restorecon || restorecon -R /usr/libexec/llm-sandbox
	hook postinstall $versions
}

remove_files() {
	[[ -e $dest/usr/lib/llm-sandbox/llm-sandbox ]] || die "llm-sandbox is not installed in ${dest:-/}"
	hook preremove 0
	rm -rf "$dest"/usr/{bin,lib,libexec,share/doc,share/bash-completion/completions}/llm-sandbox
	rm -f "$dest"/usr/lib/{systemd/system/{llm-sandbox*,llmsandbox.slice},sysusers.d/llm-sandbox.conf} \
		"$dest"/usr/share/{man/man1/llm-sandbox.1.gz,zsh/site-functions/_llm-sandbox,fish/vendor_completions.d/llm-sandbox.fish}
	hook postremove 0
	say "Kept /etc/llm-sandbox and /var/lib/llm-sandbox"
}

if [[ -z $dest ]]; then
	((EUID == 0)) || die "this needs root: run the same command with sudo"
	have systemctl || die "the service needs systemd: without it, use \`make run\`"
fi
case ${1:-} in
install) install_files ;;
uninstall) remove_files ;;
*) die "usage: $0 install|uninstall" ;;
esac
