//go:build linux

// Package cri is the node agent, Setpoint's counterpart of the kubelet and kube-proxy. It runs a node's Pods on a
// container runtime through the CRI. This package observes and acts. Package lifecycle decides what to do with a Pod,
// and package translate decides what its spec means to the runtime.
//
// Containers outlive the agent. Stopping it stops none of them, and the next agent adopts them.
package cri

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/node/cri/clusterdns"
	"github.com/setpoint/setpoint/internal/node/cri/endpoint"
	"github.com/setpoint/setpoint/internal/node/cri/images"
	"github.com/setpoint/setpoint/internal/node/cri/network"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/cri/usage"
	"github.com/setpoint/setpoint/internal/node/join"
	"github.com/setpoint/setpoint/internal/node/registration"
)

const (
	kubeletPort = "10250"
	// requestTimeout bounds each request to the API server that is not a watch.
	requestTimeout = 10 * time.Second
	// dialTimeout is short because the kernel backs off between the SYNs of one dial, so a long dial would be slow to
	// notice that the API server is back.
	dialTimeout = 3 * time.Second
)

// An Agent runs one node. Prepare creates it, and then either Run or Join is called once.
//
// It runs these goroutines, which wake each other through triggers:
//   - one reflector each for Nodes, this node's Pods, Services and EndpointSlices;
//   - networkLoop, nodeStatusLoop, leaseLoop and volumeDeletionLoop;
//   - podLoop, which starts relistLoop, housekeepingLoop and one podWorker for each Pod;
//   - the DNS server, and the server for the kubelet API.
//
// Invariants:
//   - Each field is set before the goroutines that read it start, and is not assigned again. What the loops tell each
//     other later is in health, whose fields are atomic. After registration only the Pods' reflector writes to dir, to
//     record the cluster.
//   - No loop starts before all caches have synced, and no list of Pods is accepted before the cluster is confirmed to
//     be this node's. Otherwise a Pod that is missing from the cache would be taken for deleted, and its containers
//     removed.
//   - Cached objects are shared, and must not be changed.
//
// Order of locks: podWorker.inboxMu may be taken while podWorkers.mu or a probe.Worker's lock is held. Apart from that,
// no lock of the agent is taken while another is held. None is held during a request to the API server or an image
// pull.
type Agent struct {
	config  Config
	log     *slog.Logger
	dir     *nodedir.Dir
	runtime *containerRuntime
	images  *images.Store

	// The remaining fields are set by Run or Join.
	client kubernetes.Interface
	// authorities are the cluster's CA certificates, in PEM.
	authorities []byte
	events      recorder
	machine     translate.Machine
	caches      *caches
	meter       *usage.Meter
	health      *health
}

// Name returns the name of the node.
func (a *Agent) Name() string { return a.config.Name }

// Join is like Run, but first obtains the node's client certificate with the given bootstrap credentials, and rotates
// that certificate while it runs.
func (a *Agent) Join(ctx context.Context, given *rest.Config, ready func()) error {
	// This check comes first, because joining another cluster would overwrite the certificate for the node's own
	// cluster.
	authorities, err := join.Authorities(given)
	if err != nil {
		return err
	}
	if err := a.CheckAuthority(authorities); err != nil {
		return err
	}
	credential := join.Credential{Node: a.Name(), File: a.dir.Credential()}
	own, err := credential.Obtain(ctx, given)
	if err != nil {
		return err
	}
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { credential.Rotate(ctx, own, a.log); return nil })
	running.Go(func() error { return a.run(ctx, own, isPermanentError, ready) })
	return running.Wait()
}

// Run runs the node until the context ends, and calls ready when the node first becomes Ready. The configuration must
// have the node's client certificate, and the cluster's CA in CAData.
//
// Run is for a node in the API server's own process. If a webhook, a policy or a missing role refuses the registration,
// it keeps trying. Returning an error would stop the API server too, and then nobody could remove the cause.
func (a *Agent) Run(ctx context.Context, cluster *rest.Config, ready func()) error {
	return a.run(ctx, cluster, func(error) bool { return false }, ready)
}

func (a *Agent) run(ctx context.Context, cluster *rest.Config, isPermanent func(error) bool, ready func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.authorities = cluster.CAData
	if err := a.CheckAuthority(a.authorities); err != nil {
		return err
	}
	server, err := a.connect(ctx, cluster)
	if err != nil {
		return err
	}
	nodeIP, listener, err := a.listen(ctx, server)
	if err != nil {
		return err
	}
	defer listener.Close()
	host, err := network.Open(network.Config{
		Owner: a.dir.Path, NodeIP: nodeIP, ConfDir: a.dir.Record.CNIConfDir, AddressesDir: a.dir.Addresses(),
		PodNetwork: a.config.PodNetwork, ServiceProxy: a.config.ServiceProxy, APIServer: server, Log: a.log,
	})
	if err != nil {
		return err
	}
	defer host.Close()

	running, alive := errgroup.WithContext(ctx)
	// The DNS server runs even with --cluster-dns, because the other server may need it to reach a resolver on the
	// machine's loopback address.
	dnsServer, err := clusterdns.Listen(netip.AddrPortFrom(network.Address, dnsPort))
	if err == nil {
		running.Go(func() error { return dnsServer.Serve(alive) })
	} else if !a.config.ClusterDNS.IsValid() {
		return fmt.Errorf("cannot serve the cluster's DNS (%w): have the other server listen on its own addresses "+
			"only, or name one for Pods with --cluster-dns", err)
	}
	running.Go(func() error {
		self, err := a.initialNode(nodeIP, listener.Addr().(*net.TCPAddr))
		if err != nil {
			return err
		}
		a.machine = translate.Machine{
			HostIP:       nodeIP.String(),
			Allocatable:  self.Status.Allocatable,
			Owner:        a.dir.Path,
			CgroupParent: a.dir.Record.CgroupParent,
			SeccompDir:   a.dir.Seccomp(),
			ClusterDNS:   cmp.Or(a.config.ClusterDNS, network.Address),
			Forwarder:    network.Address,
			Features:     a.runtime.features,
		}
		if err := a.register(alive, self, isPermanent); err != nil {
			return err
		}
		if a.caches, err = a.startCaches(alive, running); err != nil {
			return err
		}
		a.meter, a.health = &usage.Meter{Runtime: a.runtime, Node: a.Name(), Owner: a.dir.Path}, newHealth()
		for _, loop := range []func(){
			func() { a.networkLoop(alive, host, dnsServer) },
			func() { a.nodeStatusLoop(alive, self, ready) },
			func() { a.leaseLoop(alive) },
			func() { a.podLoop(alive) },
			func() { a.volumeDeletionLoop(alive) },
		} {
			running.Go(func() error { loop(); return nil })
		}
		return a.endpoint(cluster).Serve(alive, listener)
	})
	if err := running.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// connect creates the client and the event recorder, and returns the API server's HOST:PORT.
func (a *Agent) connect(ctx context.Context, cluster *rest.Config) (string, error) {
	server, _, err := rest.DefaultServerUrlFor(cluster)
	if err != nil {
		return "", err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.UserAgent = registration.Component
	cluster.ContentType = runtime.ContentTypeProtobuf
	cluster.QPS = 200
	cluster.Burst = 400
	cluster.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	if a.client, err = kubernetes.NewForConfig(cluster); err != nil {
		return "", err
	}
	a.events = newRecorder(ctx, a.client, a.Name())
	return hostAndPort(server), nil
}

func hostAndPort(server *url.URL) string {
	return net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443"))
}

// listen chooses the node's IP, and opens the port of the kubelet API. That port is on loopback if the API server is.
func (a *Agent) listen(ctx context.Context, server string) (nodeIP netip.Addr, _ net.Listener, _ error) {
	host, _, _ := net.SplitHostPort(server)
	// A failed lookup is reported by the first request.
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	nodeIP = a.config.NodeIP
	if !nodeIP.IsValid() {
		nodeIP = network.NodeIP(addresses)
	}
	address := net.JoinHostPort(nodeIP.String(), kubeletPort)
	if len(addresses) > 0 && addresses[0].IsLoopback() {
		address = net.JoinHostPort("127.0.0.1", kubeletPort)
	}
	listener, err := net.Listen("tcp", cmp.Or(a.config.Listen, address))
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("cannot open the node's endpoint (%w): stop the kubelet if one runs here, "+
			"or give another --node-listen", err)
	} else if err != nil {
		err = fmt.Errorf("cannot open the node's endpoint (%w): --node-ip and --node-listen take an address of "+
			"this machine", err)
	}
	return nodeIP, listener, err
}

func (a *Agent) endpoint(cluster *rest.Config) *endpoint.Server {
	return &endpoint.Server{
		Node: a.Name(), Runtime: a.runtime, Usage: a.meter.Summary, Cluster: a.client, Authority: cluster.CAData, Log: a.log,
		Pod: func(namespace, name string) (*corev1.Pod, bool) { return a.caches.pods.get(namespace + "/" + name) },
		Certificate: func() (*tls.Certificate, error) {
			pair, err := tls.X509KeyPair(cluster.CertData, cluster.KeyData)
			if cluster.CertFile != "" { // read each time, since it is renewed
				pair, err = tls.LoadX509KeyPair(cluster.CertFile, cluster.KeyFile)
			}
			return &pair, err
		},
	}
}

// Close releases the runtime connection and the node's folder. It leaves the containers running.
func (a *Agent) Close() error { return errors.Join(a.runtime.close(), a.dir.Close()) }
