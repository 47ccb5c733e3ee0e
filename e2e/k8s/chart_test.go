//go:build k8s

package k8s

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/llm-sandbox/llm-sandbox/api"
	"github.com/llm-sandbox/llm-sandbox/api/client"
	"github.com/llm-sandbox/llm-sandbox/e2e/harness"
)

// installed is what the steps share.
type installed struct {
	service, token, key string
	// marker is the content of the registry's image. The registry refuses all until registryOpen.
	marker       string
	registryOpen atomic.Bool
	refusedPulls atomic.Int64
}

// TestChart is the life of one release. Each step needs the install, and leaves both replicas ready until the scale-in.
func TestChart(t *testing.T) {
	c := new(installed)
	c.startMocks(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install", c.install},
		{"unsafe pods are refused", c.unsafePodsAreRefused},
		{"the namespace admits no other pod", c.namespaceAdmitsNoOtherPod},
		{"any replica takes any request", c.anyReplicaTakesAnyRequest},
		{"sessions reach nothing of the cluster", c.sessionsReachNothingOfTheCluster},
		{"sandboxes stay within the pod's limits", c.sandboxesStayWithinThePodsLimits},
		{"crashes are fixed in place", c.crashesAreFixedInPlace},
		{"verify passes through the Service", c.verifyPasses},
		{"a new token needs no restart", c.newTokenNeedsNoRestart},
		{"an upgrade loses no session", c.upgradeLosesNoSession},
		{"an eviction loses no session", c.evictionLosesNoSession},
		{"a scale-in drains", c.scaleInDrains},
		{"an uninstall leaves nothing", c.uninstallLeavesNothing},
	} {
		if !t.Run(step.name, step.run) {
			explain(t)
			if step.name == "install" {
				return
			}
		}
	}
}

// manualsInstall gives the manual's commands: those before helm's, that one, and those after it.
func manualsInstall(t *testing.T) (before, install, after string) {
	before, rest, _ := strings.Cut(harness.Examples(t, "docs/kubernetes.md", "sh")[1], "\nhelm ")
	arguments, after, _ := strings.Cut(rest, "\n")
	return before, "packaging/helm.sh " + arguments, after
}

// startMocks serves a private registry, with the certificate for example.com that httptest has.
func (c *installed) startMocks(t *testing.T) {
	images := harness.NewRegistry()
	pushed := httptest.NewServer(images)
	t.Cleanup(pushed.Close)
	c.marker, _ = harness.PushBareImage(t, pushed.Listener.Addr().String()+"/bare:1")

	registry := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !c.registryOpen.Load() {
			c.refusedPulls.Add(1)
			http.NotFound(w, r)
			return
		}
		images.ServeHTTP(w, r)
	}))
	var err error
	registry.Listener, err = net.Listen("tcp", mockAddress+":443")
	check(t, err)
	registry.StartTLS()
	t.Cleanup(registry.Close)

	makeNamespace, _, _ := manualsInstall(t)
	inCheckout(t, makeNamespace)
	kubectl(t, "taint", "--overwrite", "node", "--all", "dedicated=sandboxes:NoSchedule")
	kubectl(t, "create", "secret", "docker-registry", "registry", "--docker-server", "example.com",
		"--docker-username", harness.RegistryUser, "--docker-password", harness.RegistryPassword)
	kubectl(t, "create", "configmap", "registry",
		"--from-literal=ca.crt="+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: registry.Certificate().Raw})))
}

func (c *installed) install(t *testing.T) {
	keys := filepath.Join(t.TempDir(), "keys.json")
	key, err := try("sh", "-c", `SANDBOX_KEYS_FILE="$1" "$0" key create team 2>/dev/null`, harness.Bin("llm-sandbox"), keys)
	check(t, err)
	_, install, _ := manualsInstall(t)
	notes := inCheckout(t, strings.Replace(install, "values.yaml", "e2e/k8s/testdata/values.yaml --set-file auth.keys="+keys, 1))
	contains(t, "the notes", notes, "verify --through "+serviceURL)
	token, err := base64.StdEncoding.DecodeString(field(t, "secret/"+release, ".data.token"))
	check(t, err)
	c.service, c.token, c.key = field(t, "service/"+release, ".spec.clusterIP"), string(token), key

	t.Log("a pod whose daemon is ready stays out of the Service while it lacks an image")
	eventually(t, "a daemon", func() bool { return addressOf(t, 0) != "" && c.replica(t, 0).Ready(t.Context()) == nil })
	probed, _ := tryKubectl("exec", pod(0), "--", "llm-sandbox", "prepare") // The output has the error too.
	contains(t, "what the startup probe says", probed, "pull example.com/bare:1")
	eventually(t, "the probes to ask again", func() bool { return c.refusedPulls.Load() > 6 })
	equal(t, "the pod is ready", isReady(t, 0), false)
	c.registryOpen.Store(true)
	eventually(t, "both replicas", func() bool { return isReady(t, 0) && isReady(t, 1) })
	c.registryOpen.Store(false)
	eventually(t, "the Service", func() bool { return c.front(t).Ready(t.Context()) == nil })
	for ordinal := range 2 {
		marker, err := c.create(t, ordinal, api.CreateRequest{Image: "example.com/bare:1"}).ReadFile(t.Context(), "/marker")
		check(t, err)
		equal(t, "the image's file", string(marker), c.marker)
	}
	equal(t, "the class of service", field(t, pod(0), ".status.qosClass"), "Guaranteed")
	t.Log(inFirstPod(t, "llm-sandbox doctor"))
}

const serviceURL = "http://" + release + "." + namespace + ".svc.cluster.local:8900"

func (c *installed) front(t *testing.T) *client.Client { return caller(t, c.service, c.token) }

func addressOf(t *testing.T, ordinal int) string { return field(t, pod(ordinal), ".status.podIP") }

func (c *installed) replica(t *testing.T, ordinal int) *client.Client {
	return caller(t, addressOf(t, ordinal), c.token)
}

// create makes a session on one replica, and gives it as a caller of the Service has it. It ends with the step.
func (c *installed) create(t *testing.T, ordinal int, req api.CreateRequest) *client.Session {
	t.Helper()
	made, err := c.replica(t, ordinal).Create(t.Context(), req)
	check(t, err)
	equal(t, "the node id", made.ID[:2], fmt.Sprintf("%02x", ordinal))
	s := c.front(t).Session(made.ID)
	t.Cleanup(func() { _ = s.Delete(context.Background()) }) // Its replica may be gone.
	return s
}

func (c *installed) unsafePodsAreRefused(t *testing.T) {
	elsewhere := func(args ...string) string { return kubectl(t, append(args, "--namespace", "default")...) }
	elsewhere("apply", "--filename", "testdata/unsafe.yaml")
	elsewhere("wait", "--for", "jsonpath={.status.phase}=Failed", "--timeout", patience.String(), "pod/plain", "pod/unlimited-0")
	contains(t, "the log of a plain daemon", elsewhere("logs", "plain"), "not safe", "outside the pod's limits", "the node's network",
		"is not a volume", "SANDBOX_DENY_CIDRS", "SANDBOX_DENY_DOMAINS", "SANDBOX_NETWORK_SUBNET")
	contains(t, "the log of a pod with no limit", elsewhere("logs", "unlimited-0"), "needs a memory limit")
	elsewhere("delete", "--filename", "testdata/unsafe.yaml")
}

func (c *installed) namespaceAdmitsNoOtherPod(t *testing.T) {
	const image = "images.test/llm-sandbox:1.0.1"
	owned := fmt.Sprintf(`{"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": %q, "uid": %q}]}}`,
		release, field(t, "statefulset/"+release, ".metadata.uid"))
	for _, args := range [][]string{
		{"run", "stranger", "--image", image},
		{"run", "stranger", "--image", image, "--overrides", owned},
		{"set", "image", pod(0), "*=" + image},
		{"debug", pod(0), "--image", image, "--profile", "general"},
	} {
		output, _ := tryKubectl(args...) // The output has the error too.
		contains(t, strings.Join(args, " "), output, "ValidatingAdmissionPolicy", "denied request")
	}
	kubectl(t, "create", "deployment", "stranger", "--image", image)
	eventually(t, "a Deployment's pod to be denied", func() bool {
		return strings.Contains(field(t, "deployment/stranger", ".status.conditions[*].message"), "only for the pods of the StatefulSet")
	})
	kubectl(t, "delete", "deployment", "stranger")
	kubectl(t, "annotate", pod(0), "allowed=yes")
}

func (c *installed) anyReplicaTakesAnyRequest(t *testing.T) {
	for owner := range 2 {
		made, err := caller(t, addressOf(t, owner), c.key).Create(t.Context(), api.CreateRequest{})
		check(t, err)
		defer made.Delete(t.Context()) //nolint:errcheck // A later step would find it.
		other := caller(t, addressOf(t, 1-owner), c.key)
		equal(t, "a command through the other replica", shell(t, other.Session(made.ID), "echo $((6 * 7))"), "42")
		listed := 0
		for _, err := range other.Sessions(t.Context(), api.ListRequest{}) {
			check(t, err)
			listed++
		}
		equal(t, "the sessions in its list", listed, owner+1)
	}
	_, metrics := send(t, http.MethodGet, "http://"+addressOf(t, 0)+":8901/metrics", "")
	contains(t, "the metrics", metrics, "\nllm_sandbox_sessions 1\n")

	t.Log("E2B's protocol, with a key from the Secret")
	owner, other := "http://"+addressOf(t, 0)+":8900", "http://"+addressOf(t, 1)+":8900"
	status, reply := send(t, http.MethodPost, owner+"/sandboxes", `{"templateID": "base"}`, "X-Api-Key: "+c.key)
	var made struct{ SandboxID, EnvdAccessToken string }
	if status != http.StatusCreated || json.Unmarshal([]byte(reply), &made) != nil {
		t.Fatalf("a create: %d %s", status, reply)
	}
	_, reply = send(t, http.MethodGet, other+"/files?path=/etc/os-release", "", "E2b-Sandbox-Id: "+made.SandboxID, "X-Access-Token: "+made.EnvdAccessToken)
	contains(t, "a file", reply, "Debian")
	_, reply = send(t, http.MethodGet, other+"/v2/sandboxes", "", "X-Api-Key: "+c.key)
	contains(t, "the list", reply, made.SandboxID)
	status, _ = send(t, http.MethodDelete, other+"/sandboxes/"+made.SandboxID, "", "X-Api-Key: "+c.key)
	equal(t, "the kill", status, http.StatusNoContent)
}

// reaches prints each target that takes a connection, and each name that has an address.
func reaches(targets ...string) string {
	return `for target in ` + strings.Join(targets, " ") + `; do
		case $target in
		*/*) timeout 30 bash -c ": </dev/tcp/$target" 2>/dev/null ;;
		*) getent ahostsv4 "$target" >/dev/null ;;
		esac && printf '%s ' "$target"
	done; true`
}

func (c *installed) sessionsReachNothingOfTheCluster(t *testing.T) {
	internet := []string{"example.com.", mockAddress + "/443"}
	targets := append([]string{
		nodeAddress + "/10250", nodeAddress + "/7000", "192.0.2.1/6443",
		addressOf(t, 0) + "/8900", addressOf(t, 1) + "/8900", addressOf(t, 1) + "/8901",
		c.service + "/8900", "198.51.100.1/443", "198.51.100.10/53",
		"kubernetes.default.svc.cluster.local.", "alias." + namespace + ".svc.cluster.local.",
	}, internet...)
	// Its address is public, so only the rule on names hides it.
	kubectl(t, "create", "service", "externalname", "alias", "--external-name", "example.com")
	defer kubectl(t, "delete", "service", "alias")
	s := c.create(t, 0, api.CreateRequest{Network: true})
	equal(t, "what the pod itself reaches", inFirstPod(t, "set +e; "+reaches(targets...)), strings.Join(targets, " "))
	equal(t, "what a session reaches", shell(t, s, reaches(targets...)), strings.Join(internet, " "))
}

func (c *installed) sandboxesStayWithinThePodsLimits(t *testing.T) {
	neighbour, small := c.create(t, 1, api.CreateRequest{}), c.create(t, 0, api.CreateRequest{})
	big := c.create(t, 0, api.CreateRequest{MemoryMB: 4096})
	container := strings.TrimPrefix(field(t, pod(0), ".status.containerStatuses[0].containerID"), "containerd://")
	equal(t, "the limits above the sandbox, and whether all die together", onNode(t, fmt.Sprintf(
		`cd /sys/fs/cgroup/kubepods.slice/*/cri-containerd-%s.scope/llm-sandbox/*-%s && cat ../memory.max ../../memory.max ../../memory.oom.group`,
		container, big.ID)), fmt.Sprintf("%d\n%d\n1", 600<<20, 1000<<20))
	equal(t, "cgroups outside the pods", onNode(t, "ls /sys/fs/cgroup | grep llm"), "")

	t.Log("a session that may have more memory than the pod ends alone")
	_, err := big.Run(t.Context(), api.RunRequest{Code: `held = [b"x" * (1 << 20) for _ in range(1200)]`, TimeoutSeconds: 600})
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Reason != api.ReasonOutOfMemory {
		t.Errorf("got %v, want the end of the session for its memory", err)
	}
	equal(t, "the session beside it", shell(t, small, "echo alive"), "alive")
	equal(t, "restarts of the container", field(t, pod(0), ".status.containerStatuses[0].restartCount"), "0")

	t.Log("a replica takes no other's session for a leftover")
	inFirstPod(t, "llm-sandbox clean")
	equal(t, "the other replica's session", shell(t, neighbour, "echo alive"), "alive")
}

func (c *installed) verifyPasses(t *testing.T) {
	forwarded := func() (lines string) {
		_, metrics := send(t, http.MethodGet, "http://"+addressOf(t, 1)+":8901/metrics", "")
		for line := range strings.Lines(metrics) {
			if strings.HasPrefix(line, "llm_sandbox_forwarded_total") {
				lines += line
			}
		}
		return lines
	}
	before := forwarded()
	_, _, checks := manualsInstall(t)
	output := inCheckout(t, checks)
	t.Log(output)
	contains(t, "what the manual's commands print", output, "The pod reaches the Kubernetes API.", c.token)
	equal(t, "the other replica has forwarded some of it", forwarded() != before, true)
}

func (c *installed) newTokenNeedsNoRestart(t *testing.T) {
	pods, previous := field(t, "pods", ".items[*].metadata.uid"), c.token
	c.token = "new-" + previous
	upgrade(t, "auth.token="+c.token)
	for ordinal := range 2 {
		try := func(token string) error {
			return caller(t, addressOf(t, ordinal), token).Session(fmt.Sprintf("%02x%014d", ordinal, 0)).Delete(t.Context())
		}
		eventually(t, "the new token", func() bool { return try(c.token) == nil })
		equal(t, "the previous token", api.CodeOf(try(previous)), api.CodeUnauthorized)
	}
	equal(t, "the pods", field(t, "pods", ".items[*].metadata.uid"), pods)

	t.Log("with no token and no keys in the values, an upgrade keeps those that there are")
	upgrade(t, "auth.token=", "auth.keys=")
	equal(t, "the Secret has keys", field(t, "secret/"+release, `.data.keys\.json`) != "", true)
	equal(t, "the token", field(t, "secret/"+release, ".data.token"), base64.StdEncoding.EncodeToString([]byte(c.token)))
}
