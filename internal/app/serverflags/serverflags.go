// Package serverflags declares the flags of kube-apiserver that `setpoint up` and envtest have in common, and reads the
// files that they name. docs/flags.md describes them.
//
// Only the command imports it, so programs that embed a cluster do not compile the clients of OIDC and key services.
package serverflags

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/app/cluster"
)

// Flags holds the flags and their values.
type Flags struct {
	// Set is for the command to add to its own flags.
	Set *pflag.FlagSet
	// AsUpstream gives up what Setpoint does for safety where upstream does not: anonymous requests go on to
	// authorization by default, an audit log may lack its policy, and that may have unknown fields.
	AsUpstream bool

	authentication authenticationFlags
	audit          *options.AuditOptions
	encryptionFile string
	admissionFile  string
	admission      apiserver.AdmissionConfig

	fairness              bool
	readSeats, writeSeats int
}

// New declares the flags in a set with that name.
func New(name string) *Flags {
	f := &Flags{Set: pflag.NewFlagSet(name, pflag.ContinueOnError), audit: options.NewAuditOptions()}
	set := f.Set
	set.SortFlags = false
	set.StringSliceVar(&f.admission.Enable, enablePlugins, nil, "`list` of admission plugins to run beside the default ones")
	set.StringSliceVar(&f.admission.Disable, disablePlugins, nil, "`list` of default admission plugins to leave out")
	set.StringVar(&f.admissionFile, "admission-control-config-file", "",
		"`file` that configures PodSecurity, ResourceQuota and the credentials for webhooks")
	f.authentication.declare(set)
	set.StringVar(&f.encryptionFile, "encryption-provider-config", "",
		"`file` that says which resources are encrypted on disk, in etcd and in backups, and with which keys")
	f.declareAudit()
	set.BoolVar(&f.fairness, "enable-priority-and-fairness", true, "limit requests as FlowSchemas and priority levels say")
	set.IntVar(&f.readSeats, "max-requests-inflight", 400, "`number` of seats that the priority levels divide among them")
	set.IntVar(&f.writeSeats, "max-mutating-requests-inflight", 200, "`number` that is added to --max-requests-inflight")
	return f
}

// declareAudit takes the library's flags, and keeps those for fine tuning out of the help.
func (f *Flags) declareAudit() {
	shown := map[string]string{
		"audit-policy-file":         "`file` that says which requests are audited, and in how much detail",
		"audit-log-path":            "`file` for the audit log, or - for stdout; upstream's other --audit flags work too",
		"audit-webhook-config-file": "kubeconfig `file` that names a server to send the audit events to",
	}
	f.audit.AddFlags(f.Set)
	f.Set.VisitAll(func(flag *pflag.Flag) {
		if strings.HasPrefix(flag.Name, "audit-") {
			flag.Usage, flag.Hidden = shown[flag.Name], shown[flag.Name] == ""
		}
	})
}

// Apply reads the files that the flags name into the options, whose Credentials must be complete. What it starts, such
// as the clients of identity providers, runs until the context ends, which must not be before the cluster has stopped.
func (f *Flags) Apply(ctx context.Context, opts *cluster.Options) (err error) {
	if f.readSeats < 0 || f.writeSeats < 0 || f.fairness && f.readSeats+f.writeSeats == 0 {
		return errors.New("--max-requests-inflight and --max-mutating-requests-inflight must not be negative, nor both 0")
	}
	opts.FlowControl = apiserver.FlowControlConfig{Off: !f.fairness, Seats: f.readSeats + f.writeSeats}
	opts.Admission = f.admission
	if opts.Admission.Settings, err = readAdmissionConfig(f.admissionFile); err != nil {
		return f.blame("admission-control-config-file", err)
	}
	if opts.Security.Encryption, err = readEncryptionConfig(ctx, f.encryptionFile); err != nil {
		return f.blame("encryption-provider-config", err)
	}
	if err := f.applyAuthentication(ctx, opts); err != nil {
		return err
	}
	if err := opts.Validate(); err != nil { // before the audit log is created
		return err
	}
	opts.Security.Audit, err = f.openAudit()
	opts.Security.Flags = f.toRemember()
	return err
}

func (f *Flags) openAudit() (apiserver.AuditConfig, error) {
	hasPolicy, hasBackend := f.audit.PolicyFile != "", f.audit.LogOptions.Path != "" || f.audit.WebhookOptions.ConfigFile != ""
	if hasPolicy != hasBackend && !f.AsUpstream {
		return apiserver.AuditConfig{}, errors.New("nothing would be audited: --audit-policy-file needs --audit-log-path " +
			"or --audit-webhook-config-file, and each of those needs it. To stop auditing, give only --audit-policy-file=")
	}
	if err := errors.Join(f.audit.Validate()...); err != nil {
		return apiserver.AuditConfig{}, err
	}
	if hasPolicy && !f.AsUpstream { // The library passes over unknown fields.
		if _, err := readConfig[*auditapi.Policy](f.audit.PolicyFile); err != nil {
			return apiserver.AuditConfig{}, f.blame("audit-policy-file", err)
		}
	}
	var config server.Config
	if err := f.audit.ApplyTo(&config); err != nil {
		return apiserver.AuditConfig{}, f.blame("audit-policy-file", fmt.Errorf("cannot start auditing: %w", err))
	}
	if config.AuditBackend == nil {
		return apiserver.AuditConfig{}, nil
	}
	return apiserver.AuditConfig{Backend: config.AuditBackend, Policy: config.AuditPolicyRuleEvaluator}, nil
}
