#!/bin/bash
# The image's /usr/local/bin/sudo. The real one needs the capabilities of the full profile.
# In the default profile the code is root already, so this runs the command as it is.

# The lowest bit is CAP_CHOWN, which only the full profile has.
grep -qs '^CapBnd:.*[02468ace]$' /proc/self/status || exec /usr/bin/sudo "$@"

refuse() {
	echo "sudo: $1: create the session with profile \"full\"" >&2
	exit 1
}

((EUID == 0)) || refuse "this session cannot become root"

long=askpass,background,bell,chdir:,group:,help,list,login,non-interactive,preserve-env::,preserve-groups
long+=,prompt:,remove-timestamp,reset-timestamp,set-home,shell,stdin,user:,validate,version
options=$(getopt --name sudo --options +AbBD:Eg:hHikKlnp:PsSu:vV --longoptions "$long" -- "$@") || exit 1
eval "set -- $options"

shell=() detach=() folder='' list='' no_command=''
while [[ $1 != -- ]]; do
	case $1 in
	-u | --user | -g | --group)
		[[ $2 == root || $2 == '#0' ]] || refuse "this session cannot act as $2"
		shift
		;;
	-D | --chdir) folder=$2 && shift ;;
	-p | --prompt | --preserve-env) shift ;;
	-H | --set-home) export HOME=~root ;;
	-i | --login) shell=(/bin/bash --login) && export HOME=~root && folder=${folder:-$HOME} ;;
	-s | --shell) shell=("${SHELL:-/bin/bash}") ;;
	-b | --background) detach=(setsid --fork) ;;
	-l | --list) list=1 ;;
	-v | --validate | -k | --reset-timestamp | -K | --remove-timestamp) no_command=1 ;;
	-h | --help | -V | --version) exec /usr/bin/sudo "$1" ;;
	esac
	shift
done
shift

while [[ $1 == [A-Za-z_]*=* && ${1%%=*} != */* ]]; do
	variables+=("$1")
	shift
done

if [[ $list ]]; then
	(($# == 0)) || { type -P "$1"; exit; }
	exec echo "User root may run any command, as root only."
elif ((${#shell[@]} > 0 && $# > 0)); then
	# As the real sudo does, leave only variables for the shell to expand.
	set -- -c "${*//[^[:alnum:]_\$-]/\\&}"
elif ((${#shell[@]} + $# == 0)); then
	[[ $no_command ]] && exit 0
	echo "usage: sudo [options] [VAR=value] command" >&2
	exit 1
fi
exec env ${folder:+"--chdir=$folder"} "${variables[@]}" "${detach[@]}" "${shell[@]}" "$@"
