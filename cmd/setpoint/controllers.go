package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/standalone"
)

func controllersCommand() *cobra.Command {
	var keys standalone.KeyFiles
	var ranges rangeFlags
	f := &standaloneFlags{tuning: builtin.DefaultTuning(), ignored: managerIgnoredFlags}
	f.complete = func(config *builtin.Config, cluster *rest.Config) (err error) {
		if config.Tuning.NodeRanges, err = ranges.options(); err != nil || cluster == nil {
			return err
		}
		return keys.Load(config, cluster)
	}
	flags := f.clusterFlags()
	flags.StringSliceVar(&f.controllers, "controllers", []string{"*"}, usageWithNames(builtin.StandaloneNames()))
	flags.BoolVar(&f.ownAccounts, "use-service-account-credentials", false,
		"have each controller write as a ServiceAccount of its own")
	return f.command(&cobra.Command{
		Use:   "controllers",
		Short: "Run the controllers on any cluster, in the place of kube-controller-manager",
		Long: `Run the controllers on any cluster, in the place of kube-controller-manager.

It takes kube-controller-manager's flags and holds the same Lease, so only one of the two works at a time.
It refuses a cluster that needs a controller that it lacks, unless --controllers switches that one off by name.
A flag that is not listed here is accepted with a warning, or refused if ignoring it could do harm.`,
		Example: `  # See what it would do, beside the controller manager that is at work
  setpoint controllers --kubeconfig admin.conf --dry-run

  # Take over Deployments from one that runs with --controllers '*,-deployment'
  setpoint controllers --kubeconfig admin.conf --controllers deployment \
    --leader-elect-resource-name setpoint --secure-port 0`,
	}, flags, keyFlags(&keys), ranges.declare(), f.electionFlags(builtin.ManagerLease), f.servingFlags(10257), tuningFlags(&f.tuning))
}

func controllersUsage() string { return usageWithNames(builtin.Names()) }

func usageWithNames(names []string) string {
	return "`list` of controllers to run: * for the usual ones, NAME, -NAME to leave one out, or none\nnames: " +
		strings.Join(names, ", ")
}

func schedulerCommand() *cobra.Command {
	f := &standaloneFlags{
		tuning: builtin.DefaultTuning(), ignored: schedulerIgnoredFlags, controllers: []string{builtin.Scheduler},
	}
	flags := f.clusterFlags()
	flags.StringVar(&f.schedulerConfig, "config", "", schedulerConfigUsage)
	rateFlags(flags, &f.tuning)
	return f.command(&cobra.Command{
		Use:   "scheduler",
		Short: "Run the scheduler on any cluster, in the place of kube-scheduler",
		Long: `Run the scheduler on any cluster, in the place of kube-scheduler.

It takes kube-scheduler's flags and configuration, and holds the same Lease, so only one of the two works at a time.`,
		Example: `  setpoint scheduler --kubeconfig scheduler.conf`,
	}, flags, f.electionFlags(builtin.SchedulerLease), f.servingFlags(10259))
}

func keyFlags(keys *standalone.KeyFiles) *pflag.FlagSet {
	flags := newFlagSet("Keys")
	flags.StringVar(&keys.RootCA, "root-ca-file", "",
		"`file` with the CA that Pods are to trust the API server by (default the kubeconfig's)")
	flags.StringVar(&keys.TokenKey, "service-account-private-key-file", "",
		"`file` with the key that signs the tokens in Secrets")
	authority := func(files *standalone.AuthorityFiles, prefix, forWhom string) {
		flags.StringVar(&files.Cert, prefix+"-cert-file", "", "`file` with the CA that answers signing requests to "+forWhom)
		flags.StringVar(&files.Key, prefix+"-key-file", "", "`file` with its key")
	}
	authority(&keys.Authority, "cluster-signing", "all four signers")
	keys.Signers = map[string]*standalone.AuthorityFiles{}
	for _, signer := range [][2]string{
		{"kube-apiserver-client", certificatesv1.KubeAPIServerClientSignerName},
		{"kubelet-client", certificatesv1.KubeAPIServerClientKubeletSignerName},
		{"kubelet-serving", certificatesv1.KubeletServingSignerName},
		{"legacy-unknown", "kubernetes.io/legacy-unknown"},
	} {
		keys.Signers[signer[1]] = &standalone.AuthorityFiles{}
		authority(keys.Signers[signer[1]], "cluster-signing-"+signer[0], signer[1])
	}
	return flags
}
