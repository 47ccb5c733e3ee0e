package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
	"github.com/llm-sandbox/llm-sandbox/internal/config"
)

// renderChart gives what helm prints for the least values, and then for args.
func renderChart(t *testing.T, args ...string) (string, error) {
	t.Helper()
	harness.Require(t)
	packaging := filepath.Join(harness.Checkout(), "packaging")
	output, err := exec.CommandContext(t.Context(), filepath.Join(packaging, "helm.sh"), append([]string{
		"template", "llm-sandbox", filepath.Join(packaging, "helm"), "--namespace", "sandboxes", "--values", "testdata/chart/least.yaml",
	}, args...)...).CombinedOutput()
	return string(output), err
}

type rendered struct {
	Kind string
	Spec struct {
		Ingress []struct{ From []any }
		Egress  []struct {
			Ports []struct{ Port int }
			To    []struct {
				IPBlock struct {
					CIDR   string
					Except []string
				}
			}
		}
		Hard     map[string]any
		Template struct {
			Spec struct {
				TerminationGracePeriodSeconds int
				Containers                    []struct {
					Env []struct{ Name, Value string }
				}
			}
		}
	}
}

func chartObjects(t *testing.T, args ...string) (kinds []string, byKind map[string][]rendered) {
	t.Helper()
	text, err := renderChart(t, args...)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	byKind = map[string][]rendered{}
	for document := range strings.SplitSeq(text, "\n---\n") {
		var object rendered
		check(t, yaml.Unmarshal([]byte(document), &object))
		kinds, byKind[object.Kind] = append(kinds, object.Kind), append(byKind[object.Kind], object)
	}
	slices.Sort(kinds)
	return kinds, byKind
}

func TestTheChartGivesTheDaemonValidSettings(t *testing.T) {
	t.Parallel()
	kinds, objects := chartObjects(t, "--values", "testdata/chart/most.yaml")
	equal(t, "the objects", strings.Join(kinds, " "), "HorizontalPodAutoscaler NetworkPolicy NetworkPolicy PodDisruptionBudget ResourceQuota Role "+
		"RoleBinding Secret Service Service ServiceAccount StatefulSet ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding")
	pod := objects["StatefulSet"][0].Spec.Template.Spec
	equal(t, "the grace period", pod.TerminationGracePeriodSeconds, 7800)
	equal(t, "the quota", fmt.Sprint(objects["ResourceQuota"][0].Spec.Hard), "map[limits.memory:256Gi persistentvolumeclaims:12]")
	var environ []string
	kubelet := strings.NewReplacer("$$", "$", "$(NODE_ADDRESSES)", "192.0.2.7,2001:db8::7")
	for _, variable := range pod.Containers[0].Env {
		environ = append(environ, variable.Name+"="+kubelet.Replace(variable.Value))
	}
	s, warnings, err := config.Load(environ)
	check(t, err)
	equal(t, "warnings", fmt.Sprint(warnings), "[]")
	equal(t, "what is denied", fmt.Sprint(s.DenyCIDRs, s.DenyDomains),
		"[10.244.0.0/16 34.118.224.0/20 10.0.0.0/16 192.0.2.7/32 203.0.113.0/24] [cluster.local corp.example]")
	equal(t, "the other settings", fmt.Sprintln(s.HibernateAtStop, s.LogPayloads, s.MaxSessions, s.MaxOutputBytes, s.MaxCPUs, s.Templates, s.Shell, s.AllowedImages),
		"true false 40 16777216 1.5 false $(NODE_ADDRESSES) [python:3.13-slim node:24-slim]\n")
}

func TestNoValueOpensTheChartsPortsToAll(t *testing.T) {
	t.Parallel()
	_, objects := chartObjects(t, "--set-json", "networkPolicy.callers=[]", "--set", "networkPolicy.scrapers=null")
	var sources []int
	for _, policy := range objects["NetworkPolicy"] {
		for _, rule := range policy.Spec.Ingress {
			sources = append(sources, len(rule.From))
		}
	}
	equal(t, "the sources of each rule", fmt.Sprint(sources), "[1]")
}

func TestTheChartsEgressLeavesOutTheCluster(t *testing.T) {
	t.Parallel()
	_, objects := chartObjects(t, "--set", "cluster.serviceCIDRs={34.118.224.0/20,fd00::/112}")
	var rules []string
	for _, policy := range objects["NetworkPolicy"] {
		for _, rule := range policy.Spec.Egress {
			rules = append(rules, strings.NewReplacer("{", "", "}", "", " []", "").Replace(fmt.Sprint(rule.Ports, " to ", rule.To)))
		}
	}
	equal(t, "the rules", strings.Join(rules, "\n"), `[53 53] to
[8900] to []
[443 6443 53 53] to [34.118.224.0/20 fd00::/112 10.0.0.0/16]
[] to [0.0.0.0/0 [10.0.0.0/8 100.64.0.0/10 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.168.0.0/16 10.244.0.0/16 34.118.224.0/20 10.0.0.0/16]]`)
}

func TestTheChartNamesABadValue(t *testing.T) {
	t.Parallel()
	for args, named := range map[string]string{
		"--set-json cluster.nodeCIDRs=[]":                          "nodeCIDRs",
		"--set cluster.serviceCIDRs=null":                          "serviceCIDRs",
		"--set cluster.podCIDRs={10.244.0.0}":                      "podCIDRs",
		"--set image.tag=":                                         "tag",
		"--set replica=3":                                          "replica",
		"--set resources.memory=16384":                             "memory",
		"--set settings.LLM_SANDBOX_TOKEN=secret":                  "LLM_SANDBOX_TOKEN",
		"--set settings.SANDBOX_HIBERNATE_AT_STOP=0":               "SANDBOX_HIBERNATE_AT_STOP",
		"--set auth.existingSecret=ours,auth.token=secret":         "auth.existingSecret",
		"--set autoscaling.enabled=true,autoscaling.maxReplicas=1": "autoscaling.maxReplicas",
		"--namespace default":                                      "a namespace of its own",
	} {
		output, err := renderChart(t, strings.Fields(args)...)
		equal(t, args+" is refused", err != nil, true)
		contains(t, args, output, named)
	}
}
