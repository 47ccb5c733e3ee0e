package pod

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

const (
	accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	// maxReplicas is the most hosts that a fleet has. Their ordinals fit in two hex digits.
	maxReplicas = 128
	// askTimeout bounds a question to Kubernetes or to DNS.
	askTimeout = 4 * time.Second
)

// statefulSet is the one that this pod belongs to.
type statefulSet struct {
	name string
	// ordinal is this pod's.
	ordinal int
	// service is the full name of the headless Service.
	service string

	scaleURL, tokenFile string
	client              *http.Client
	lookupSRV           func(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

func findStatefulSet(service string) (*statefulSet, error) {
	hostname, _ := os.Hostname() // An empty one is refused below.
	name, ordinal, ok := splitOrdinal(hostname)
	if !ok {
		return nil, fmt.Errorf("the host name %q is not that of one of a StatefulSet's first %d pods", hostname, maxReplicas)
	}
	namespace, namespaceErr := os.ReadFile(filepath.Join(accountDir, "namespace"))
	authority, authorityErr := os.ReadFile(filepath.Join(accountDir, "ca.crt"))
	if err := errors.Join(namespaceErr, authorityErr); err != nil {
		return nil, fmt.Errorf("the pod needs its service account: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	return &statefulSet{
		name: name, ordinal: ordinal, service: service, tokenFile: filepath.Join(accountDir, "token"),
		scaleURL: fmt.Sprintf("https://%s/apis/apps/v1/namespaces/%s/statefulsets/%s/scale",
			net.JoinHostPort(os.Getenv(apiHostVariable), os.Getenv(apiPortVariable)), namespace, name),
		client:    &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}}},
		lookupSRV: net.DefaultResolver.LookupSRV,
	}, nil
}

// splitOrdinal parts the name of a pod, such as llm-sandbox-2.
func splitOrdinal(pod string) (set string, ordinal int, ok bool) {
	dash := strings.LastIndexByte(pod, '-')
	ordinal, err := strconv.Atoi(pod[dash+1:])
	return pod[:max(dash, 0)], ordinal, dash > 0 && err == nil && ordinal < maxReplicas
}

// replicas asks how many pods are wanted.
func (s *statefulSet) replicas(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	token, err := os.ReadFile(s.tokenFile) // The kubelet renews it.
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.scaleURL, nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	reply, err := s.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return 0, fmt.Errorf("the Kubernetes API answers with status %d", reply.StatusCode)
	}
	var scale struct {
		Kind string
		Spec struct{ Replicas int } // It is left out when it is 0.
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&scale); err != nil || scale.Kind != "Scale" {
		return 0, errors.New("the answer of the Kubernetes API is not a Scale")
	}
	return min(scale.Spec.Replicas, maxReplicas), nil
}

// running gives the ordinals of the pods that have an address, whether or not they are ready.
func (s *statefulSet) running(ctx context.Context) (ordinals []int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	_, records, err := s.lookupSRV(ctx, "http", "tcp", s.service+".")
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return nil, nil
	}
	for _, record := range records {
		pod, _, _ := strings.Cut(record.Target, ".")
		if set, ordinal, ok := splitOrdinal(pod); ok && set == s.name {
			ordinals = append(ordinals, ordinal)
		}
	}
	return ordinals, err
}
