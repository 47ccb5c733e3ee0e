package e2e

import (
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
)

const fullProfileHint = `create the session with profile "full"`

func TestDefaultImageCommitsWithNoSetUp(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	for _, profile := range []api.Profile{api.ProfileDefault, api.ProfileStrict} {
		d.Create(api.CreateRequest{Profile: profile}).
			Exec("touch a; (git init; git add .; git commit -m x) > /dev/null; git log --format='%an %ae %s %D'").
			Prints("Sandbox sandbox@localhost x HEAD -> main\n")
	}
}

func TestDefaultImageSudo(t *testing.T) {
	t.Parallel()
	d := start(t, oneCPU(t))
	s := d.Session()
	for command, want := range map[string]string{
		`sudo id -u`:                                          "0\n",
		`sudo printf '%s|' -n 'a b' '' '$x'`:                  "-n|a b||$x|",
		`X=1 sudo -E printenv X`:                              "1\n",
		`X=1 sudo --preserve-env=X -nu root -- printenv X`:    "1\n",
		`HOME=/tmp sudo -H --user=root -g '#0' printenv HOME`: "/root\n",
		`sudo -n X='a b' Y=2 printenv X Y`:                    "a b\n2\n",
		`sudo -i pwd`:                                         "/root\n",
		`echo pwd | sudo -i`:                                  "/root\n",
		`X=1 sudo -s printf '%s|' '$X' 'a;b c'`:               "1|a;b c|",
		`echo pwd | sudo -s`:                                  "/workspace\n",
		`sudo -D /tmp pwd`:                                    "/tmp\n",
		`sudo -b echo later | cat`:                            "later\n",
		`echo text | sudo -S -p '' tee /etc/note`:             "text\n",
		`sudo -v && sudo -k && sudo -l id`:                    "/usr/bin/id\n",
		`sudo sh -c 'exit 7'; echo $?`:                        "7\n",
		`sudo -V | grep -c '^Sudo version'`:                   "1\n",
		`stat -c %a /usr/bin/sudo`:                            "4755\n",
	} {
		equal(t, command, s.Exec(command).OK().Stdout, want)
	}
	s.Exec("sudo").Ends(api.StatusExited, 1).Complains("usage")
	s.Exec("sudo --nonsense id").Ends(api.StatusExited, 1).Complains("--nonsense")
	for _, options := range []string{"-u nobody", "-iu postgres", "--user=nobody", "-g adm"} {
		s.Exec("sudo "+options+" true").Ends(api.StatusExited, 1).Complains(fullProfileHint)
	}

	strict := d.Create(api.CreateRequest{Profile: api.ProfileStrict})
	strict.Exec("sudo true").Ends(api.StatusExited, 1).Complains(fullProfileHint)
	strict.Exec("apt-get install -y tree").Ends(api.StatusExited, 100).Complains(fullProfileHint)
}

// localMirror makes apt's only source a folder of four packages. Two add a group, as openssh-client
// does: one before it is unpacked and one after.
const localMirror = `set -e
mkdir /mirror && cd /mirror
package() {
	mkdir -p $1/DEBIAN $1/usr/bin
	printf '%s\n' "Package: $1" 'Version: 1' 'Architecture: all' 'Maintainer: test' 'Description: test' "Depends: $2" > $1/DEBIAN/control
	printf '#!/bin/sh\necho %s\n' $1 > $1/usr/bin/$1
	[ -z "$3" ] || printf '#!/bin/sh\ngroupadd --system %s\n' $1 > $1/DEBIAN/$3
	chmod -R 755 $1
	dpkg-deb --build -Znone $1 > /dev/null
	{ cat $1/DEBIAN/control; printf 'Filename: ./%s\nSize: %s\nSHA256: %.64s\n\n' $1.deb $(stat -c %s $1.deb) "$(sha256sum $1.deb)"; } >> Packages
}
package plain bash
package early bash preinst
package late bash postinst
package dependent late
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/mirror ./' > /etc/apt/sources.list
sudo apt-get update`

func TestDefaultImageAptGoesOnAfterAPackageThatNeedsCapabilities(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Session()
	s.Exec(localMirror).OK()
	for _, command := range []string{"apt-get install -y dependent", "sudo apt install -y late", "apt-get install -y early"} {
		s.ExecFor(80, command).Ends(api.StatusExited, 100).Complains(fullProfileHint)
	}
	lacks(t, "another failure", s.Exec("apt-get install -y absent").Ends(api.StatusExited, 100).Stderr, "profile")
	s.ExecFor(80, "sudo apt-get install -y plain > /dev/null && plain && dpkg --audit && ! command -v late").Prints("plain\n")
}

func TestDefaultImageHasTheRealSudoAndAptInTheFullProfile(t *testing.T) {
	t.Parallel()
	s := start(t, oneCPU(t)).Create(api.CreateRequest{Profile: api.ProfileFull, MemoryMB: 512, DiskMB: 256})
	s.Exec(localMirror).OK()
	s.Exec("useradd -m tester && echo 'tester ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/tester").OK()
	const tester = "sudo -u tester "
	s.ExecFor(80, tester+"sudo apt-get install -y dependent early > /dev/null && dependent && getent group early late | cut -d: -f1").
		Prints("dependent\nearly\nlate\n")
	s.Exec(tester + "sudo printenv SUDO_USER DEBIAN_FRONTEND PIP_BREAK_SYSTEM_PACKAGES").Prints("tester\nnoninteractive\n1\n")
	lacks(t, "apt without sudo", s.Exec(tester+"apt-get install -y plain").Ends(api.StatusExited, 100).Stderr, "profile")
	s.Exec("git init -q repo && chmod -R a+w repo && cd repo && touch a && " + tester + "sh -c 'git add . && git commit -qm x'").Prints("")
}
