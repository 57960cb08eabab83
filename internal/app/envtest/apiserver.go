package envtest

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/app/serverflags"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/etcd"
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
	err := opts.Validate()
	if err != nil {
		return opts, fmt.Errorf("$%s: %w", ControllersVariable, err)
	}
	opts.Simulation, err = simulation()
	return opts, err
}

type apiServerFlags struct {
	commandLine
	shared                     *serverflags.Flags
	bindAddress                string
	securePort                 int
	certDir, certFile, keyFile string
	clientCAFile               string
	signingKeyFile             string
	issuers                    []string
	clusterIPs, nodePorts      string
	authorizationModes         []string
	emulatedVersions           []string
	etcd                       etcd.Config
}

// APIServerOptions turns kube-apiserver's command line, and a value of ControllersVariable, into a cluster's options.
// Envtest hides warnings, so it refuses each flag that would change answers and cannot be honoured. The result is nil
// if only help or the version was asked for. The context must last until the cluster has stopped.
func APIServerOptions(ctx context.Context, args []string, controllers string, out Output) (*cluster.Options, error) {
	opts, controllersErr := Controllers(controllers)
	installed, err := installedVersion()
	if err != nil {
		return nil, err
	}
	// The maps are not nil, so that a restart has only the gates and APIs of its own flags.
	opts.Kubernetes = features.Config{Version: installed, Gates: map[string]bool{}, RuntimeConfig: map[string]bool{}}
	set, err := features.New(opts.Kubernetes)
	if err != nil {
		return nil, err
	}
	served := set.Info()
	versions := map[string]string{"true": "Kubernetes " + served.GitVersion, "raw": fmt.Sprintf("%#v", served)}
	f := &apiServerFlags{commandLine: newCommandLine(APIServer, out, versions), shared: serverflags.New("")}
	f.declare(&opts)
	if run, err := f.parse(args); !run {
		return nil, err
	}
	if err := errors.Join(controllersErr, f.checkFlags(args)); err != nil {
		return nil, err
	}
	for _, read := range []func(*cluster.Options) error{
		f.readVersion, f.readServing, f.readClientCAs, f.readSigningKey, f.readRanges,
		func(opts *cluster.Options) error { return f.shared.Apply(ctx, opts) },
		func(opts *cluster.Options) error { return chooseStorage(ctx, f.etcd, opts) },
	} {
		if err := read(&opts); err != nil {
			return nil, err
		}
	}
	// As upstream, enable the Node authorizer and the NodeRestriction plugin only if the flags ask for them.
	opts.OnlyRBAC = !slices.Contains(f.authorizationModes, "Node")
	if !slices.Contains(opts.Admission.Enable, "NodeRestriction") {
		opts.Admission.Disable = append(opts.Admission.Disable, "NodeRestriction")
	}
	return &opts, nil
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
	f.StringVar(&f.clusterIPs, "service-cluster-ip-range", "", "`range` of cluster IPs, or one of each family")
	f.StringVar(&f.nodePorts, "service-node-port-range", "", "`range` of node ports")
	f.StringSliceVar(&f.authorizationModes, "authorization-mode", nil, "`list` of RBAC and perhaps Node")
	f.StringSliceVar(&f.emulatedVersions, "emulated-version", nil, "`version` of Kubernetes to be, in place of the folder's")
	f.StringSliceVar(&f.etcd.Servers, "etcd-servers", nil, "`URLs` of etcd, or of the program that stands in for it")
	f.StringVar(&f.etcd.Prefix, "etcd-prefix", etcd.DefaultPrefix, "`prefix` of all keys")
	f.StringVar(&f.etcd.CAFile, "etcd-cafile", "", "`file` with the CA of etcd's certificates")
	f.StringVar(&f.etcd.CertFile, "etcd-certfile", "", "`file` with the certificate to present to etcd")
	f.StringVar(&f.etcd.KeyFile, "etcd-keyfile", "", "`file` with the key of --etcd-certfile")
	opts.Kubernetes.AddFlags(f.FlagSet)
	f.shared.AsUpstream = true
	f.AddFlagSet(f.shared.Set)
	f.declareHidden(harmlessFlags)
	for _, r := range refusedFlags {
		f.declareHidden(r.names)
	}
}

func (f *apiServerFlags) checkFlags(args []string) error {
	errs := []error{f.checkRefusals(refusedFlags)}
	for _, name := range f.unknown(args) {
		errs = append(errs, f.refuse(name, "kube-apiserver 1.31 to 1.34 has no such flag"))
	}
	modes := f.authorizationModes
	isOther := func(mode string) bool { return mode != "RBAC" && mode != "Node" }
	if slices.ContainsFunc(modes, isOther) || len(modes) > 0 && !slices.Contains(modes, "RBAC") {
		errs = append(errs, f.refuse("authorization-mode", "the modes are always RBAC, and perhaps Node"))
	}
	return errors.Join(errs...)
}

func (f *apiServerFlags) readVersion(opts *cluster.Options) error {
	for _, emulated := range f.emulatedVersions {
		opts.Kubernetes.Version = strings.TrimPrefix(emulated, "kube=")
	}
	return nil
}

func (f *apiServerFlags) readServing(opts *cluster.Options) error {
	opts.Listen = net.JoinHostPort(f.bindAddress, strconv.Itoa(f.securePort))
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
	if len(f.issuers) > 0 {
		opts.Credentials.Issuer = f.issuers[0]
	}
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

func (f *apiServerFlags) readRanges(opts *cluster.Options) (err error) {
	opts.Ranges, err = registry.ParseServiceRanges(f.clusterIPs, f.nodePorts)
	return err
}
