// Package kubeletclient is the API server's client for the kubelet API, which Setpoint's node agent and upstream's
// kubelet both serve. It fetches logs and stats, and proxies exec, attach and port forwarding.
package kubeletclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/setpoint/setpoint/internal/node/registration"
)

const (
	connectTimeout = 5 * time.Second
	// Responses are limited in size, because a node is not trusted.
	maxErrorBytes   = 4 << 10
	maxSummaryBytes = 16 << 20
)

// A Client makes the API server's requests to nodes.
type Client struct {
	// Certificate returns the API server's client certificate.
	Certificate func() (tls.Certificate, error)
	// Authorities are the CAs of the nodes' certificates.
	Authorities []*x509.Certificate
	// Dial, if it is not nil, replaces the default dialer.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Address returns the HOST:PORT of the node's kubelet API, or "" if the Node reports none.
func Address(node *corev1.Node) string {
	if address := node.Annotations[registration.EndpointAnnotation]; address != "" {
		return address
	}
	host := cmp.Or(registration.Address(node, corev1.NodeInternalIP),
		registration.Address(node, corev1.NodeExternalIP), registration.Address(node, corev1.NodeHostName))
	if port := node.Status.DaemonEndpoints.KubeletEndpoint.Port; host != "" && port > 0 {
		return net.JoinHostPort(host, strconv.Itoa(int(port)))
	}
	return ""
}

// newTransport returns the URL of a path on the node, and a transport for one request. The transport closes its
// connection when the context ends, which an upgraded connection would not do by itself.
func (c Client) newTransport(
	ctx context.Context, node *corev1.Node, query url.Values, path ...string,
) (*url.URL, *http.Transport, error) {
	address := Address(node)
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, nil, apierrors.NewBadRequest(fmt.Sprintf("the node %s reports no address and port of a kubelet",
			node.Name))
	}
	certificate, err := c.Certificate()
	if err != nil {
		return nil, nil, err
	}
	// A kubelet's serving certificate is self-signed, so there is nothing to verify it against. Setpoint's agent
	// presents its client certificate, which is verified below.
	config := &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{certificate}, InsecureSkipVerify: true,
	}
	if node.Annotations[registration.EndpointAnnotation] != "" {
		config.VerifyConnection = func(state tls.ConnectionState) error { return c.verify(node.Name, state.PeerCertificates) }
	}
	dial := c.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: connectTimeout}).DialContext
	}
	location := &url.URL{Scheme: "https", Host: address, Path: "/" + strings.Join(path, "/"), RawQuery: query.Encode()}
	return location, &http.Transport{
		TLSClientConfig: config, TLSHandshakeTimeout: connectTimeout, DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
	}, nil
}

// verify checks that the chain is the client certificate of the named node.
func (c Client) verify(node string, chain []*x509.Certificate) error {
	options := x509.VerifyOptions{
		Roots:         x509.NewCertPool(),
		Intermediates: x509.NewCertPool(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, authority := range c.Authorities {
		options.Roots.AddCert(authority)
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return fmt.Errorf("what answers is not a node of this cluster: %w", err)
	}
	if name := chain[0].Subject.CommonName; name != registration.UserName(node) {
		return fmt.Errorf("what answers is %q", name)
	}
	return nil
}

// get makes a GET request. It follows no redirect, with which a node could have the API server call other hosts.
func (c Client) get(ctx context.Context, node *corev1.Node, query url.Values, path ...string) (io.ReadCloser, error) {
	location, transport, err := c.newTransport(ctx, node, query, path...)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := transport.RoundTrip(req)
	if err != nil {
		return nil, unreachable(node, err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // after a read error, the status code is enough
	message := strings.TrimSpace(string(text))
	if response.StatusCode == http.StatusBadRequest {
		return nil, apierrors.NewBadRequest(message)
	}
	return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the node %s answers %s: %s", node.Name, response.Status,
		message))
}

func unreachable(node *corev1.Node, cause error) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("cannot reach the node %s at %s: %v", node.Name, Address(node), cause))
}

// Log opens the log of options.Container.
func (c Client) Log(
	ctx context.Context, node *corev1.Node, pod *corev1.Pod, options *corev1.PodLogOptions,
) (io.ReadCloser, error) {
	query := boolQuery("true", map[string]bool{
		"follow": options.Follow, "previous": options.Previous, "timestamps": options.Timestamps,
	})
	for name, number := range map[string]*int64{
		"sinceSeconds": options.SinceSeconds, "tailLines": options.TailLines, "limitBytes": options.LimitBytes,
	} {
		if number != nil {
			query.Set(name, strconv.FormatInt(*number, 10))
		}
	}
	if options.SinceTime != nil {
		query.Set("sinceTime", options.SinceTime.Format(time.RFC3339))
	}
	return c.get(ctx, node, query, "containerLogs", pod.Namespace, pod.Name, options.Container)
}

// boolQuery returns a query in which each flag that is true has the value.
func boolQuery(value string, all map[string]bool) url.Values {
	query := url.Values{}
	for name, on := range all {
		if on {
			query.Set(name, value)
		}
	}
	return query
}

// Usage returns the node's stats summary.
func (c Client) Usage(ctx context.Context, node *corev1.Node) (*statsv1.Summary, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	body, err := c.get(ctx, node, url.Values{"only_cpu_and_memory": {"true"}}, "stats", "summary")
	if err != nil {
		return nil, err
	}
	defer body.Close()
	summary := &statsv1.Summary{}
	return summary, json.NewDecoder(io.LimitReader(body, maxSummaryBytes)).Decode(summary)
}
