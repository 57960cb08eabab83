// Package cluster assembles a control plane from the store, the API server, the controllers and the simulated nodes.
// It decides the order in which they start and stop, so that a start that fails changes nothing.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/tracerecorder"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/controllers/certificate"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// Options describe a cluster. The zero value is one in memory, with no socket and no nodes.
type Options struct {
	// Kubernetes is the version that the cluster is, with its gates and APIs. What it leaves open is as at the last
	// start on the same data.
	Kubernetes features.Config
	// Ignored replaces the value of features.IgnoreVariable.
	Ignored features.Ignored
	// DataDir holds the data, the keys and the kubeconfig.
	DataDir string
	// InMemory keeps only the kubeconfig in DataDir.
	InMemory bool
	// Unsynced makes writes to DataDir faster. They then survive the end of the process, but not that of the machine.
	Unsynced bool
	// Etcd, if it names servers, holds the data and the keys for any number of replicas. DataDir is then as with
	// InMemory.
	Etcd etcd.Config
	// Listen is HOST:PORT, or AnyLocalPort.
	Listen string
	// ServerNames are further names and addresses by which clients may call the server.
	ServerNames []string
	// Nodes is the number of simulated nodes.
	Nodes int
	// NodesByDefault says that nobody has asked for that number. Then only a new cluster gets it, and its simulated
	// nodes leave as soon as it has a real one.
	NodesByDefault bool
	// Simulation is how simulated Pods behave. Its Features are ignored.
	Simulation simulated.Settings
	// LocalNode is set if this process is to be a real node too.
	LocalNode *LocalNode
	// ReplaceMissingKeys makes new keys for those that DataDir lacks, which ends the credentials that depend on them.
	ReplaceMissingKeys bool
	// Controllers selects controllers in upstream's syntax. Nil means all.
	Controllers []string
	// Tuning is nil for the default.
	Tuning *builtin.Tuning
	// Election optionally has the controllers and the scheduler run only while they hold upstream's Leases.
	Election *leaderelection.Timing
	// Measure adds the controllers' metrics to the server's.
	Measure bool
	// NoTrace turns off the recording of who changed what.
	NoTrace bool
	// Extra are controllers to run beside the built-in ones.
	Extra []control.Runner
	// Admission switches admission plugins on and off.
	Admission   apiserver.AdmissionConfig
	Security    Security
	FlowControl apiserver.FlowControlConfig
	// OnlyRBAC leaves out the Node authorizer.
	OnlyRBAC bool
	// Ranges are where Services get addresses and ports. The data remembers them.
	Ranges      registry.ServiceRanges
	Credentials Credentials
	// Dial connects to webhooks, aggregated servers and nodes. The default uses the network.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	Log  *slog.Logger

	Hooks apiserver.Hooks
	// RunControllers replaces Control.Start, so that tests can come between controllers and the server.
	RunControllers func(Control, ...control.Runner) (stop func())
}

// Validate refuses what is wrong whatever the machine's state.
func (o Options) Validate() error {
	if o.Nodes < 0 {
		return fmt.Errorf("the number of nodes is %d: it must be 0 or more", o.Nodes)
	}
	if o.InMemory && len(o.Etcd.Servers) > 0 {
		return errors.New("the data can be in memory or in etcd, and not in both")
	}
	_, err := builtin.Select(o.Controllers, builtin.Config{})
	return cmp.Or(err, o.Admission.Validate(), o.Ranges.Validate())
}

// A Cluster is a running control plane.
type Cluster struct {
	log        *slog.Logger
	dir        *datadir.Dir      // nil without a folder
	durable    bool              // whether the data and the keys are in dir
	isNew      bool              // whether this start has made the cluster, which is never known on etcd
	remembered *datadir.Settings // nil unless dir has them
	nodes      NodeCounts
	store      *store.Store
	features   features.Set
	security   Security
	keys       keyring
	authority  *pki.Authority
	server     *apiserver.Server
	endpoint   *endpoint // nil without a socket

	// settingsMu guards settings and their file. No other lock is taken under it.
	settingsMu sync.Mutex
	settings   datadir.Settings

	started bool
	closers []func() error // run in reverse
	close   func() error
}

// Start returns once the cluster is ready. The context bounds only the start.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	c := &Cluster{log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler))}
	c.close = sync.OnceValue(func() (err error) {
		for _, closePart := range slices.Backward(c.closers) {
			err = errors.Join(err, closePart())
		}
		return err
	})
	if err := c.start(ctx, opts); err != nil {
		_ = c.Close() // the first error is the one to report
		return nil, err
	}
	c.started = true
	return c, nil
}

func (c *Cluster) start(ctx context.Context, opts Options) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	if err := c.claimFolderAndPort(opts); err != nil {
		return err
	}
	authority, identity, err := c.openData(ctx, opts)
	if err != nil {
		return err
	}
	recordFeatures, err := c.decideFeatures(opts)
	if err != nil {
		return err
	}
	identity.Components, identity.OnlyRBAC = components(opts.Extra), opts.OnlyRBAC
	c.authority = authority
	nodes := c.reachNodes(identity.ClientCAs, opts)
	config := apiserver.Config{
		Store: c.store, Address: c.endpoint.address(), Dial: opts.Dial, Log: c.log, Backup: c.writeBackup,
		Identity: identity, Admission: opts.Admission, Ranges: opts.Ranges,
		Audit: opts.Security.Audit, FlowControl: opts.FlowControl,
		Nodes: nodes, StandIns: nodes.metrics, Hooks: opts.Hooks, Features: c.features, Ignored: opts.ignored(),
	}
	var metrics prometheus.Registerer
	if opts.Measure {
		both := prometheus.NewRegistry()
		metrics, config.Metrics = both, both
	}
	if !opts.NoTrace {
		config.Trace = tracerecorder.New()
	}
	if err := c.saveSecurity(opts); err != nil {
		return err
	}
	if c.server, err = apiserver.New(ctx, config); err != nil {
		return err
	}
	c.onClose(c.server.Close)
	c.reencrypt(ctx)
	if err := recordFeatures(ctx); err != nil {
		return err
	}
	if config.Trace != nil {
		if err := c.raiseAlarms(config.Trace, metrics); err != nil {
			return err
		}
	}

	selection, err := builtin.Select(opts.Controllers, builtin.Config{
		Features: c.features, Tuning: c.tuning(opts), RootCA: authority.CertificatePEM(), TokenKey: identity.SigningKey,
		Signers: certificate.OneAuthority(authority.Certify),
	})
	if err != nil {
		return err
	}
	if err := c.startControllers(ctx, opts, selection, metrics); err != nil {
		return err
	}
	if c.endpoint == nil {
		return nil
	}
	c.endpoint.aliases = append(c.serviceNames(), c.endpoint.aliases...)
	return c.serve(authority, opts.Credentials.Serving)
}

func (c *Cluster) onClose(stop func()) {
	c.closers = append(c.closers, func() error { stop(); return nil })
}

// Close stops everything and waits for it. Calling it again does nothing.
func (c *Cluster) Close() error { return c.close() }

// AdminName is the user of Config and Kubeconfig.
const AdminName = "setpoint-admin"

// InProcess configures a client that needs no socket, as the given user.
func (c *Cluster) InProcess(name string, groups ...string) *rest.Config {
	return c.server.InProcess(&user.DefaultInfo{Name: name, Groups: groups})
}

// Config configures an administrator's client: over the socket if there is one, or else in-process.
func (c *Cluster) Config() *rest.Config {
	if c.endpoint == nil {
		return c.InProcess(AdminName, user.SystemPrivilegedGroup)
	}
	return c.endpoint.config()
}

// Revision rises with every stored change.
func (c *Cluster) Revision() uint64 { return c.store.Revision() }
