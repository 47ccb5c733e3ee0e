package netns

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A packet must pass every table on its way, so Docker's, ufw's or firewalld's
// refusal to forward would stop the sessions. Their chains get rules that
// accept the daemon's link. These come last, after the operator's own.
const ruleComment = "llm-sandbox"

// nftObject is a chain, a rule or a counter, as `nft --json` has them.
type nftObject struct {
	Family, Table, Name, Hook, Policy string
	Handle                            int
	Packets                           uint64
	Expr                              json.RawMessage
}

func (c nftObject) String() string { return c.Family + " " + c.Table + " " + c.Name }

func listObjects(ctx context.Context, kind string, args ...string) ([]nftObject, error) {
	output, err := nft(ctx, "", append([]string{"--json"}, args...)...)
	if err != nil {
		return nil, err
	}
	var listing struct{ Nftables []map[string]nftObject }
	if err := json.Unmarshal(output, &listing); err != nil {
		return nil, fmt.Errorf("read nft's listing: %w", err)
	}
	var objects []nftObject
	for _, item := range listing.Nftables {
		if object, ok := item[kind]; ok {
			objects = append(objects, object)
		}
	}
	return objects, nil
}

// forwardChains gives the chains of others that see forwarded IPv4 packets.
func forwardChains(ctx context.Context) ([]nftObject, error) {
	chains, err := listObjects(ctx, "chain", "list", "chains")
	return slices.DeleteFunc(chains, func(c nftObject) bool {
		return c.Hook != "forward" || (c.Family != "ip" && c.Family != "inet") || strings.HasPrefix(c.Table, ruleComment)
	}), err
}

func chainRules(ctx context.Context, chain nftObject) ([]nftObject, error) {
	return listObjects(ctx, "rule", "list", "chain", chain.Family, chain.Table, chain.Name)
}

// namesLink tells the rules that name link.
func namesLink(link string) func(nftObject) bool {
	return func(rule nftObject) bool { return bytes.Contains(rule.Expr, []byte(`"`+link+`"`)) }
}

func openFirewalls(ctx context.Context, link string) error {
	chains, err := forwardChains(ctx)
	if err != nil {
		return err
	}
	for _, chain := range chains {
		if err := openChain(ctx, chain, link); err != nil {
			return fmt.Errorf("the chain %s stops forwarding: have it accept the link %s in both directions (%w)", chain, link, err)
		}
	}
	for _, rule := range legacyRules(link) {
		if legacy(ctx, "-C", rule) != nil {
			if err := legacy(ctx, "-A", rule); err != nil {
				return fmt.Errorf("have iptables' FORWARD chain accept the link %s in both directions (%w)", link, err)
			}
		}
	}
	return nil
}

func openChain(ctx context.Context, chain nftObject, link string) error {
	// firewalld lets nobody else change its table.
	if chain.Table == "firewalld" && chain.Name == "filter_FORWARD" && hasTool("firewall-cmd") {
		_, err := run(ctx, "", "firewall-cmd", "--zone=trusted", "--change-interface="+link)
		return err
	}
	present, err := chainRules(ctx, chain)
	if err != nil || slices.ContainsFunc(present, namesLink(link)) {
		return err
	}
	place := "add rule " + chain.String()
	if last := len(present) - 1; last >= 0 && refusesAll(present[last]) {
		place = "insert rule " + chain.String() + " position " + strconv.Itoa(present[last].Handle)
	} else if chain.Policy != "drop" {
		return nil
	}
	// iptables must still be able to read the chain, so these use nothing that it lacks.
	return load(ctx, fmt.Sprintf("%[1]s iifname %[2]q counter accept comment %[3]q\n%[1]s oifname %[2]q counter accept comment %[3]q\n",
		place, link, ruleComment))
}

// refusesAll tells a last rule that stands in for a policy. Older nft shows no
// more of iptables' REJECT than that it is an extension.
func refusesAll(rule nftObject) bool {
	has := func(key string) bool { return bytes.Contains(rule.Expr, []byte(`"`+key+`":`)) }
	return !has("match") && !has("accept") && !has("jump") && (has("drop") || has("reject") || has("xt"))
}

func closeFirewalls(ctx context.Context, link string) error {
	chains, err := forwardChains(ctx)
	for _, chain := range chains {
		if chain.Table == "firewalld" {
			_, _ = run(ctx, "", "firewall-cmd", "--zone=trusted", "--remove-interface="+link) // It may never have been added.
		}
		present, listErr := chainRules(ctx, chain)
		err = errors.Join(err, listErr)
		for _, rule := range present {
			if namesLink(link)(rule) {
				err = errors.Join(err, load(ctx, "delete rule "+chain.String()+" handle "+strconv.Itoa(rule.Handle)))
			}
		}
	}
	for _, rule := range legacyRules(link) {
		if legacy(ctx, "-C", rule) == nil {
			err = errors.Join(err, legacy(ctx, "-D", rule))
		}
	}
	return err
}

// legacyRules gives the rules that link needs in the iptables from before nftables, if that is in use.
func legacyRules(link string) [][]string {
	tables, _ := os.ReadFile("/proc/thread-self/net/ip_tables_names") // It is missing with the module.
	if !hasTool("iptables-legacy") || !slices.Contains(strings.Fields(string(tables)), "filter") {
		return nil
	}
	return [][]string{{"-i", link}, {"-o", link}}
}

func legacy(ctx context.Context, verb string, match []string) error {
	_, err := run(ctx, "", "iptables-legacy", slices.Concat([]string{"-w", verb, "FORWARD"}, match, []string{"-m", "comment", "--comment", ruleComment, "-j", "ACCEPT"})...)
	return err
}
