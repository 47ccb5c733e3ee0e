package netns

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"text/template"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

//go:embed *.nft
var ruleFiles embed.FS

// rules are the rulesets. Only addresses, numbers and names of the daemon's or
// the kernel's own making go into them, never a caller's text.
var rules = template.Must(template.New("").Option("missingkey=error").Funcs(template.FuncMap{
	"list": commaList, "refusalSeconds": refusalTimeout.Seconds,
}).ParseFS(ruleFiles, "*.nft"))

func commaList(items any) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(items), "[]"), " ", ", ")
}

func render(name string, data any) string {
	var text strings.Builder
	if err := rules.ExecuteTemplate(&text, name, data); err != nil {
		panic(err) // The templates are fixed, and a test renders each.
	}
	return text.String()
}

// findTool also looks where the PATH of a service may not.
func findTool(name string) (string, error) {
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/", "/usr/bin/"} {
		if path, err := exec.LookPath(dir + name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
}

func hasTool(name string) bool {
	_, err := findTool(name)
	return err == nil
}

// run runs a tool in the namespace that the thread is in.
func run(ctx context.Context, input, tool string, args ...string) ([]byte, error) {
	path, err := findTool(tool)
	if err != nil {
		return nil, err
	}
	// A change that is cut off leaves its outcome unknown.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commandTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH")}, strings.NewReader(input), &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %.300s", tool, err, strings.Join(strings.Fields(stderr.String()), " "))
	}
	return output, nil
}

func nft(ctx context.Context, input string, args ...string) ([]byte, error) {
	output, err := run(ctx, input, "nft", args...)
	if errors.Is(err, exec.ErrNotFound) {
		err = fmt.Errorf("%w: install the package nftables", err)
	}
	return output, err
}

// load applies a script as one transaction.
func load(ctx context.Context, script string) error {
	_, err := nft(ctx, script, "-f", "-")
	return err
}

func listTable(ctx context.Context, table string) (string, error) {
	listing, err := nft(ctx, "", "--stateless", "list", "table", "inet", table)
	return string(listing), err
}

// generation counts the changes to the ruleset of the thread's namespace. It
// tells whether anybody has touched it, for the cost of one message.
func generation() (uint32, error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	request.AddData(&nl.Nfgenmsg{Version: unix.NFNETLINK_V0})
	replies, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	for _, reply := range replies {
		if ids := attributes(reply[nl.SizeofNfgenmsg:], unix.NFTA_GEN_ID); len(ids) > 0 {
			return binary.BigEndian.Uint32(ids[0]), nil
		}
	}
	return 0, fmt.Errorf("ask the kernel about nftables: %w: load the module nf_tables", cmp.Or(err, errors.New("no answer")))
}
