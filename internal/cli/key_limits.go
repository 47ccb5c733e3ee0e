//go:build linux

package cli

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/internal/tenant"
)

// keyLimits are the quotas and rights that a command's flags name.
type keyLimits struct {
	cmd   *cobra.Command
	given tenant.Key
}

func keyLimitFlags(cmd *cobra.Command) *keyLimits {
	l, flags := &keyLimits{cmd: cmd}, cmd.Flags()
	flags.SortFlags = false
	flags.Func("max-sessions", "the `number` of sessions that it may have on each host; 0 is no quota", func(text string) (err error) {
		if l.given.MaxSessions, err = strconv.Atoi(text); err != nil {
			return errors.New("it should be a whole number")
		}
		return nil
	})
	flags.Func("max-memory", "the `size` of all its sessions' memory on each host, as 512 (MB) or 8G; 0 is no quota", sizeInto(&l.given.MaxMemoryMB))
	flags.Func("max-snapshot-disk", "the `size` of all its snapshots and hibernated sessions on each host; 0 is no quota", sizeInto(&l.given.MaxSnapshotMB))
	flags.StringVar((*string)(&l.given.Network), "network", "", "the `network` that its sessions may ask for: none, public (as for a new key), or private, which adds SANDBOX_ALLOW_CIDRS")
	flags.Func("images", "the `names` of the host's images that it may use, with commas, or all", listInto(&l.given.Images))
	flags.Func("profiles", "the `names` of the host's profiles that it may use, with commas, or all", listInto(&l.given.Profiles))
	flags.Func("datasets", "the `names` of the data sets that it may use, with commas, or all, or none (as for a new key)", grantInto(&l.given.Datasets))
	flags.Func("services", "the `names` of the services that it may use, likewise", grantInto(&l.given.Services))
	for flag, words := range map[string][]string{
		"network":  {string(tenant.NetworkNone), string(tenant.NetworkPublic), string(tenant.NetworkPrivate)},
		"profiles": {string(api.ProfileDefault), string(api.ProfileStrict), string(api.ProfileFull), "all"},
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	}
	return l
}

// apply sets what the flags name, and leaves the rest.
func (l *keyLimits) apply(key *tenant.Key) error {
	for flag, set := range map[string]func(){
		"max-sessions":      func() { key.MaxSessions = l.given.MaxSessions },
		"max-memory":        func() { key.MaxMemoryMB = l.given.MaxMemoryMB },
		"max-snapshot-disk": func() { key.MaxSnapshotMB = l.given.MaxSnapshotMB },
		"network":           func() { key.Network = l.given.Network },
		"images":            func() { key.Images = l.given.Images },
		"profiles":          func() { key.Profiles = l.given.Profiles },
		"datasets":          func() { key.Datasets = l.given.Datasets },
		"services":          func() { key.Services = l.given.Services },
	} {
		if l.cmd.Flags().Changed(flag) {
			set()
		}
	}
	return key.Check()
}

var quotaSize = regexp.MustCompile(`^([0-9]{1,10}) ?(?:([MG])B?)?$`)

func sizeInto(mb *int) func(string) error {
	return func(text string) (err error) {
		parts := quotaSize.FindStringSubmatch(strings.ToUpper(text))
		if parts == nil {
			return errors.New("it should be a whole number of MB or GB, such as 512, 512M or 8G")
		}
		if *mb, err = strconv.Atoi(parts[1]); parts[2] == "G" {
			*mb <<= 10
		}
		return err
	}
}

// listInto adds up a flag that is repeated. It refuses an empty name, which an unset shell variable gives.
func listInto[Name ~string](list *[]Name) func(string) error {
	var names []Name
	return func(text string) error {
		for part := range strings.SplitSeq(text, ",") {
			if name := Name(strings.TrimSpace(part)); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		switch all := slices.Contains(names, "all"); {
		case slices.Contains(names, "") || (all && len(names) > 1):
			return errors.New("it should be names with commas between them, or all")
		case !all:
			*list = names
		}
		return nil
	}
}

// grantInto adds up a flag that is repeated.
func grantInto(grant *tenant.Grant) func(string) error {
	var given []string
	return func(text string) (err error) {
		given = append(given, text)
		*grant, err = tenant.ParseGrant(strings.Join(given, ","))
		return err
	}
}
