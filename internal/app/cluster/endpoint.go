package cluster

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/datadir"
)

// AnyLocalPort as Options.Listen picks a port on loopback: the folder's last one if that is free,
// so that running clients find a restarted cluster again.
const AnyLocalPort = "auto"

const loopback = "127.0.0.1"

// An endpoint is where clients outside the process reach the cluster.
type endpoint struct {
	listener net.Listener
	host     string // as the user gave it
	aliases  []string
	trusted  []byte
	admin    pki.KeyPair
}

func (c *Cluster) listen(opts Options) error {
	if opts.Listen == "" {
		return nil
	}
	address := opts.Listen
	if address == AnyLocalPort {
		address = net.JoinHostPort(loopback, "0")
		if port := c.lastPort(); port != 0 &&
			c.listenOn(net.JoinHostPort(loopback, strconv.Itoa(port)), opts.ServerNames) == nil {
			return nil
		}
	}
	return c.listenOn(address, opts.ServerNames)
}

func (c *Cluster) lastPort() int {
	if c.dir == nil {
		return 0
	}
	text, _ := os.ReadFile(c.dir.Path(datadir.Port))
	port, _ := strconv.Atoi(string(text))
	return port
}

func (c *Cluster) listenOn(address string, aliases []string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("cannot listen on %q: give HOST:PORT, such as 127.0.0.1:6443", address)
	}
	if host == "" { // all interfaces must be asked for by name
		host = loopback
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf(
			"cannot listen on %s: another program has that port; choose another, or port 0 for any free one", address)
	}
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w", address, err)
	}
	c.endpoint = &endpoint{listener: listener, host: host, aliases: aliases}
	c.onClose(func() { _ = listener.Close() }) // closed already if it was served
	return nil
}

func (e *endpoint) port() string { return strconv.Itoa(e.listener.Addr().(*net.TCPAddr).Port) }

func (e *endpoint) onAllInterfaces() bool { return net.ParseIP(e.host).IsUnspecified() }

func (e *endpoint) address() string {
	switch {
	case e == nil:
		return ""
	case e.onAllInterfaces():
		return net.JoinHostPort(loopback, e.port())
	}
	return net.JoinHostPort(e.host, e.port())
}

// names lists what a client may call this server.
func (e *endpoint) names() []string {
	names := append([]string{"localhost", loopback, "::1", e.host}, e.aliases...)
	if !e.onAllInterfaces() {
		return names
	}
	if hostname, err := os.Hostname(); err == nil {
		names = append(names, hostname)
	}
	addresses, _ := net.InterfaceAddrs() // without them, the host name still works
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			names = append(names, network.IP.String())
		}
	}
	return names
}

// certify returns the certificate to present, and notes what the administrator's client must trust.
func (e *endpoint) certify(authority *pki.Authority, given *tls.Certificate) (tls.Certificate, error) {
	if given != nil {
		e.trusted = pki.EncodeCertificates(given.Leaf)
		return *given, nil
	}
	e.trusted = authority.CertificatePEM()
	return authority.Serving(e.names()...)
}

// serve answers on the socket and then writes the kubeconfig, whose presence says "ready".
func (c *Cluster) serve(authority *pki.Authority, given *tls.Certificate) error {
	e := c.endpoint
	certificate, err := e.certify(authority, given)
	if err != nil {
		return err
	}
	if e.admin, err = authority.Client(AdminName, user.SystemPrivilegedGroup); err != nil {
		return err
	}
	c.onClose(c.server.ServeTLS(e.listener, certificate, c.log))
	if c.dir == nil {
		return nil
	}
	kubeconfig, err := c.Kubeconfig()
	if err != nil {
		return err
	}
	if strconv.Itoa(c.lastPort()) != e.port() {
		if err := c.dir.Write(datadir.Port, []byte(e.port())); err != nil {
			return err
		}
	}
	c.closers = append(c.closers, func() error { return c.dir.Remove(datadir.Kubeconfig) })
	return c.dir.Write(datadir.Kubeconfig, kubeconfig)
}

func (e *endpoint) config() *rest.Config {
	return &rest.Config{
		Host:            "https://" + e.address(),
		TLSClientConfig: rest.TLSClientConfig{CAData: e.trusted, CertData: e.admin.Certificate, KeyData: e.admin.Key},
		QPS:             -1,
	}
}

// Kubeconfig returns an administrator's kubeconfig file.
func (c *Cluster) Kubeconfig() ([]byte, error) {
	if c.endpoint == nil {
		return nil, errors.New("the cluster has no kubeconfig, because it does not listen on a socket")
	}
	const name = "setpoint"
	config := c.endpoint.config()
	// The context names its namespace, or a client inside a Pod would use that Pod's.
	return clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{
			AdminName: {ClientCertificateData: config.CertData, ClientKeyData: config.KeyData},
		},
		Contexts: map[string]*clientcmdapi.Context{
			name: {Cluster: name, AuthInfo: AdminName, Namespace: metav1.NamespaceDefault},
		},
		CurrentContext: name,
	})
}
