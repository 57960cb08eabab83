package envtest

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/base/version"
)

// ControllersVariable is the environment variable that switches controllers on.
const ControllersVariable = "SETPOINT_CONTROLLERS"

// simulatedNodes is how many nodes the cluster gets when all controllers are selected with "*".
const simulatedNodes = 3

// Controllers returns the options that a value of ControllersVariable stands for.
func Controllers(list string) (cluster.Options, error) {
	opts := cluster.Options{Controllers: strings.Split(cmp.Or(list, "none"), ",")}
	if slices.ContainsFunc(opts.Controllers, func(name string) bool { return strings.TrimSpace(name) == "*" }) {
		opts.Nodes = simulatedNodes
	}
	if err := opts.Validate(); err != nil {
		return opts, fmt.Errorf("$%s: %w", ControllersVariable, err)
	}
	return opts, nil
}

type apiServerFlags struct {
	commandLine
	bindAddress                string
	securePort                 int
	certDir, certFile, keyFile string
	clientCAFile               string
	signingKeyFile             string
	issuers                    []string
	clusterIPRanges            string
	authorizationModes         []string
	allowPrivileged            bool
}

// APIServerOptions turns kube-apiserver's command line, and a value of ControllersVariable, into a cluster's options.
// It warns of each flag that has no counterpart in Setpoint. The result is nil if only help or the version was asked
// for.
func APIServerOptions(args []string, controllers string, out Output) (*cluster.Options, error) {
	opts, controllersErr := Controllers(controllers)
	served := version.Kubernetes()
	versions := map[string]string{"true": "Kubernetes " + served.GitVersion, "raw": fmt.Sprintf("%#v", served)}
	f := &apiServerFlags{commandLine: newCommandLine(APIServer, out, versions)}
	f.declare(&opts)
	if run, err := f.parse(args); !run {
		return nil, err
	}
	// As upstream, enable the Node authorizer and the NodeRestriction plugin only if the flags ask for them.
	opts.OnlyRBAC = !slices.Contains(f.authorizationModes, "Node")
	if !slices.Contains(opts.Admission.Enable, "NodeRestriction") {
		opts.Admission.Disable = append(opts.Admission.Disable, "NodeRestriction")
	}
	modes := slices.DeleteFunc(f.authorizationModes, func(mode string) bool { return mode == "RBAC" || mode == "Node" })
	if len(modes) > 0 {
		f.warn("the authorization modes %q have no effect in Setpoint, which uses RBAC", modes)
	}
	if !f.allowPrivileged {
		f.warn("--allow-privileged=false has no effect in Setpoint")
	}
	if len(f.issuers) > 0 {
		opts.Credentials.Issuer = f.issuers[0]
	}
	opts.Listen = net.JoinHostPort(f.bindAddress, strconv.Itoa(f.securePort))
	return &opts, cmp.Or(controllersErr, f.readServing(&opts), f.readClientCAs(&opts), f.readSigningKey(&opts),
		f.readClusterIPs(&opts))
}

func (f *apiServerFlags) declare(opts *cluster.Options) {
	f.StringVar(&f.bindAddress, "bind-address", "127.0.0.1", "`address` to listen on")
	f.IntVar(&f.securePort, "secure-port", 6443, "`port` to listen on")
	f.StringVar(&f.certDir, "cert-dir", "", "`folder` with apiserver.crt and apiserver.key")
	f.StringVar(&f.certFile, "tls-cert-file", "", "`file` to use in place of apiserver.crt")
	f.StringVar(&f.keyFile, "tls-private-key-file", "", "`file` to use in place of apiserver.key")
	f.StringVar(&f.clientCAFile, "client-ca-file", "", "`file` with the authorities that certify clients")
	f.StringVar(&f.signingKeyFile, "service-account-signing-key-file", "", "`file` with the P-256 key that signs tokens")
	f.StringArrayVar(&f.issuers, "service-account-issuer", nil, "`URL` that names the issuer of tokens")
	f.StringVar(&f.clusterIPRanges, "service-cluster-ip-range", "", "IPv4 `range` of cluster IPs")
	f.Var(&opts.Ranges.NodePorts, "service-node-port-range", "`range` of node ports")
	f.StringSliceVar(&opts.Admission.Enable, "enable-admission-plugins", nil,
		"`list` of admission plugins to run beside the default ones")
	f.StringSliceVar(&opts.Admission.Disable, "disable-admission-plugins", nil,
		"`list` of default admission plugins to leave out")
	f.StringSliceVar(&f.authorizationModes, "authorization-mode", nil, "`list`; only RBAC and Node have an effect")
	f.BoolVar(&f.allowPrivileged, "allow-privileged", true, "privileged containers are always allowed")
	f.String("etcd-servers", "", "`URLs`; ignored, because objects are kept in memory")
	f.String("service-account-key-file", "", "`file`; ignored, because only the signing key's tokens are accepted")
}

func (f *apiServerFlags) readServing(opts *cluster.Options) error {
	if f.certFile == "" && f.certDir == "" {
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(
		cmp.Or(f.certFile, filepath.Join(f.certDir, "apiserver.crt")), cmp.Or(f.keyFile,
			filepath.Join(f.certDir, "apiserver.key")))
	if err != nil {
		return fmt.Errorf("cannot use the serving certificate: %w", err)
	}
	opts.Credentials.Serving = &certificate
	return nil
}

func (f *apiServerFlags) readClientCAs(opts *cluster.Options) (err error) {
	if f.clientCAFile == "" {
		return nil
	}
	if opts.Credentials.ClientCAs, err = cert.CertsFromFile(f.clientCAFile); err != nil {
		return fmt.Errorf("--client-ca-file: %w", err)
	}
	return nil
}

func (f *apiServerFlags) readSigningKey(opts *cluster.Options) error {
	if f.signingKeyFile == "" {
		return nil
	}
	text, err := os.ReadFile(f.signingKeyFile)
	if err != nil {
		return fmt.Errorf("--service-account-signing-key-file: %w", err)
	}
	// Older versions of envtest generate an RSA key, which Setpoint cannot sign with. A new key works for their tests
	// too.
	if opts.Credentials.SigningKey, err = pki.LoadSigningKey(text); err != nil {
		f.warn("tokens are signed with a new key, and not with %q: %v", f.signingKeyFile, err)
	}
	return nil
}

func (f *apiServerFlags) readClusterIPs(opts *cluster.Options) error {
	for _, text := range commaList(f.clusterIPRanges) {
		prefix, err := netip.ParsePrefix(text)
		switch {
		case err != nil:
			return fmt.Errorf("--service-cluster-ip-range: %w", err)
		case prefix.Addr().Is4() && !opts.Ranges.ClusterIPs.IsValid():
			opts.Ranges.ClusterIPs = prefix
		default:
			f.warn("the range %s has no effect in Setpoint, which gives cluster IPs from one IPv4 range", prefix)
		}
	}
	return nil
}
