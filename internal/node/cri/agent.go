//go:build linux

// Package cri is the agent that runs a node's Pods on a container runtime. It observes and acts: what to do is decided
// in package lifecycle, and what a spec means in package translate.
//
// What it starts outlives it. Only a Pod's end, or Reset, stops a container.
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
	// dialTimeout is short, since the kernel tries ever more rarely and would miss the server's return.
	dialTimeout = 3 * time.Second
)

// An Agent has a machine that is fit to be a node.
type Agent struct {
	config  Config
	log     *slog.Logger
	dir     *nodedir.Dir
	runtime *containerRuntime
	images  *images.Store

	// The rest is set by Run.
	client kubernetes.Interface
	// authorities are the cluster's, in PEM.
	authorities []byte
	events      recorder
	machine     translate.Machine
	known       *objects
	meter       *usage.Meter
	health      *health
}

// Name is the node's.
func (a *Agent) Name() string { return a.config.Name }

// Join is Run for a machine that has to get its certificate first, and keep it fresh.
func (a *Agent) Join(ctx context.Context, given *rest.Config, ready func()) error {
	// First, since joining another cluster would replace the certificate for the node's own.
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
	running.Go(func() error { credential.KeepFresh(ctx, own, a.log); return nil })
	running.Go(func() error { return a.run(ctx, own, isFinalRefusal, ready) })
	return running.Wait()
}

// Run is the node until the context ends. The configuration has the node's certificate, and its authority's as data.
// It calls ready when the node first is.
//
// It is for a node in the API server's own process. It waits if a webhook, a policy or a missing role refuses the node,
// since only a server that runs can take the change that ends that.
func (a *Agent) Run(ctx context.Context, cluster *rest.Config, ready func()) error {
	return a.run(ctx, cluster, func(error) bool { return false }, ready)
}

func (a *Agent) run(ctx context.Context, cluster *rest.Config, isFinal func(error) bool, ready func()) error {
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
	// Another DNS server for the cluster may still need this one, to reach a resolver on the machine's loopback.
	names, err := clusterdns.Listen(netip.AddrPortFrom(network.Address, dnsPort))
	if err == nil {
		running.Go(func() error { return names.Serve(alive) })
	} else if !a.config.ClusterDNS.IsValid() {
		return fmt.Errorf("cannot serve the cluster's DNS (%w): have the other server listen on its own addresses only, or name one for Pods with --cluster-dns", err)
	}
	running.Go(func() error {
		self, err := a.describe(nodeIP, listener.Addr().(*net.TCPAddr))
		if err != nil {
			return err
		}
		a.machine = translate.Machine{
			HostIP: nodeIP.String(), Allocatable: self.Status.Allocatable, Owner: a.dir.Path, CgroupParent: a.dir.Record.CgroupParent,
			SeccompDir: a.dir.Seccomp(), ClusterDNS: cmp.Or(a.config.ClusterDNS, network.Address), Forwarder: network.Address, Can: a.runtime.can,
		}
		if err := a.register(alive, self, isFinal); err != nil {
			return err
		}
		if a.known, err = a.follow(alive, running); err != nil {
			return err
		}
		a.meter, a.health = &usage.Meter{Runtime: a.runtime, Node: a.Name(), Owner: a.dir.Path}, newHealth()
		for _, loop := range []func(){
			func() { a.keepNetwork(alive, host, names) }, func() { a.keepStatus(alive, self, ready) }, func() { a.keepLease(alive) },
			func() { a.runPods(alive) }, func() { a.eraseVolumes(alive) },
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

// connect returns the API server's HOST:PORT.
func (a *Agent) connect(ctx context.Context, cluster *rest.Config) (string, error) {
	server, _, err := rest.DefaultServerUrlFor(cluster)
	if err != nil {
		return "", err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.UserAgent, cluster.ContentType, cluster.QPS, cluster.Burst = registration.Component, runtime.ContentTypeProtobuf, 200, 400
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

// listen opens the node's endpoint: on loopback, unless the API server is elsewhere.
func (a *Agent) listen(ctx context.Context, server string) (nodeIP netip.Addr, _ net.Listener, _ error) {
	host, _, _ := net.SplitHostPort(server)
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // the first request tells of a failure
	if nodeIP = a.config.NodeIP; !nodeIP.IsValid() {
		nodeIP = network.NodeIP(addresses)
	}
	address := net.JoinHostPort(nodeIP.String(), kubeletPort)
	if len(addresses) > 0 && addresses[0].IsLoopback() {
		address = net.JoinHostPort("127.0.0.1", kubeletPort)
	}
	listener, err := net.Listen("tcp", cmp.Or(a.config.Listen, address))
	if errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("cannot open the node's endpoint (%w): stop the kubelet if one runs here, or give another --node-listen", err)
	} else if err != nil {
		err = fmt.Errorf("cannot open the node's endpoint (%w): --node-ip and --node-listen take an address of this machine", err)
	}
	return nodeIP, listener, err
}

func (a *Agent) endpoint(cluster *rest.Config) *endpoint.Server {
	return &endpoint.Server{
		Node: a.Name(), Runtime: a.runtime, Usage: a.meter.Summary, Cluster: a.client, Authority: cluster.CAData, Log: a.log,
		Pod: func(namespace, name string) (*corev1.Pod, bool) { return a.known.pods.get(namespace + "/" + name) },
		Certificate: func() (*tls.Certificate, error) {
			pair, err := tls.X509KeyPair(cluster.CertData, cluster.KeyData)
			if cluster.CertFile != "" { // read each time, since it is renewed
				pair, err = tls.LoadX509KeyPair(cluster.CertFile, cluster.KeyFile)
			}
			return &pair, err
		},
	}
}

// Close leaves the containers running.
func (a *Agent) Close() error { return errors.Join(a.runtime.close(), a.dir.Close()) }
