package standalone_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/standalone"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A testCluster is a cluster without controllers, whose answers a test can rewrite.
type testCluster struct {
	*clustertest.Cluster
	t            *testing.T
	interceptors faults.Chain
}

func withCluster(t *testing.T, test func(*testCluster)) {
	t.Parallel()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}},
		func(t *testing.T, c *clustertest.Cluster) {
			test(&testCluster{Cluster: c, t: t})
		})
}

// A process is one call of standalone.Run.
type process struct {
	t     *testing.T
	ended chan struct{}
	err   error
	stop  func()
}

func (s *testCluster) start(controllers string, edits ...func(*standalone.Options)) *process {
	selection, err := builtin.Select(strings.Split(controllers, ","), builtin.Config{Standalone: true})
	if err != nil {
		s.t.Fatal(err)
	}
	o := standalone.Options{
		Cluster: rest.CopyConfig(s.Config()), Selection: selection, Log: slog.New(slog.NewTextHandler(s.t.Output(), nil)),
		Elections: builtin.Elections{
			Manager:   &leaderelection.Candidate{Lease: builtin.ManagerLease},
			Scheduler: &leaderelection.Candidate{Lease: builtin.SchedulerLease},
		},
	}
	o.Cluster.Transport = s.interceptors.Before(o.Cluster.Transport, "")
	for _, edit := range edits {
		edit(&o)
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	p := &process{t: s.t, ended: make(chan struct{})}
	p.stop = func() { cancel(); <-p.ended }
	go func() {
		defer close(p.ended)
		p.err = standalone.Run(ctx, o)
	}()
	s.t.Cleanup(p.stop)
	s.Advance(time.Second)
	return p
}

func (p *process) wantRefused(mentions ...string) {
	p.t.Helper()
	select {
	case <-p.ended:
	default:
		p.t.Fatalf("it runs, want a refusal that mentions %q", mentions)
	}
	for _, mention := range mentions {
		if p.err == nil || !strings.Contains(p.err.Error(), mention) {
			p.t.Fatalf("it ended with %v, want a mention of %q", p.err, mention)
		}
	}
}

func (p *process) wantRunning() *process {
	p.t.Helper()
	select {
	case <-p.ended:
		p.t.Fatalf("it ended with %v", p.err)
	default:
	}
	return p
}

func (s *testCluster) holder() string {
	lease, _ := clustertest.Find[*coordinationv1.Lease](s, builtin.ManagerLease.String())
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// rewrite changes the bodies of some answers.
func rewrite(about func(faults.Request) bool, change func([]byte) []byte) faults.Interceptor {
	return func(r faults.Request) (*http.Response, error) {
		response, err := r.Send()
		if err == nil && about(r) {
			body := change(faults.Peek(response))
			response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		return response, err
	}
}

func rewriteJSON[T any](s *testCluster, path string, change func(*T)) (undo func()) {
	return s.interceptors.Add(rewrite(func(r faults.Request) bool { return r.Path == path }, func(body []byte) []byte {
		var value T
		decodeErr := json.Unmarshal(body, &value)
		change(&value)
		body, encodeErr := json.Marshal(value)
		if err := errors.Join(decodeErr, encodeErr); err != nil {
			s.t.Error(err)
		}
		return body
	}))
}

// hide takes resources out of discovery, and answers 404 for them.
func (s *testCluster) hide(resources ...string) (show func()) {
	undo := rewriteJSON(s, "/apis", func(groups *apidiscoveryv2.APIGroupDiscoveryList) {
		for _, group := range groups.Items {
			for i, v := range group.Versions {
				group.Versions[i].Resources = slices.DeleteFunc(v.Resources, func(r apidiscoveryv2.APIResourceDiscovery) bool {
					return slices.Contains(resources, r.Resource)
				})
			}
		}
	})
	serve := s.interceptors.Add(func(r faults.Request) (*http.Response, error) {
		if slices.Contains(resources, r.Resource) {
			return faults.Refuse(apierrors.NewNotFound(schema.GroupResource{}, ""))
		}
		return r.Send()
	})
	return func() { undo(); serve() }
}

func (s *testCluster) wantUsed(name corev1.ResourceName, want string) {
	s.t.Helper()
	used, counted := clustertest.Get[*corev1.ResourceQuota](s, "q").Status.Used[name]
	if !counted || used.String() != want {
		s.t.Fatalf("the quota has used %s of %s (counted: %t), want %s", &used, name, counted, want)
	}
}

const (
	gpus  = "gpu.deviceclass.resource.k8s.io/devices"
	quota = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {configmaps: 5, ` + gpus + `: 5}}}`
	claim = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: a},
		spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu, count: 3}}]}}}`
	migration = `{apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, metadata: {name: secrets},
		spec: {resource: {resource: secrets}}}`
	migrator = "storage-version-migrator-controller"
)

// requestMigration has the server pose as upstream's, and creates what needs the migrator there.
func (s *testCluster) requestMigration() {
	rewriteJSON(s, "/version", func(info *version.Info) { info.GitVersion = strings.TrimSuffix(info.GitVersion, "+setpoint") })
	s.Create(migration)
}

func TestSetpointsOwnServerNeedsNoMigrator(t *testing.T) {
	withCluster(t, func(s *testCluster) {
		s.Create(migration)
		s.start("job").wantRunning()
	})
}

func TestDevicesInABetaVersionAreLeftToUpstream(t *testing.T) {
	withCluster(t, func(s *testCluster) {
		s.serveDevicesAsBeta()
		s.start("scheduler").wantRunning().stop()
		s.start("resource-claim-controller").wantRunning().stop()

		s.Create(claim)
		s.start("scheduler").wantRefused(`the ResourceClaim "default/a"`, "Keep kube-scheduler")
		p := s.start("resource-claim-controller")
		p.wantRefused("-resource-claim-controller")
		if n := strings.Count(p.err.Error(), "the cluster needs"); n != 1 {
			s.t.Errorf("the refusal is given %d times: %v", n, p.err)
		}
	})
}

func TestKindsAreOptionalByDiscovery(t *testing.T) {
	withCluster(t, func(s *testCluster) {
		s.Create(claim)
		s.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}`)
		s.Create(quota)
		upgrade := s.hide("resourceclaims", "volumeattributesclasses")
		p := s.start("resourcequota,volumeattributesclass-protection-controller")
		s.wantUsed("configmaps", "1")

		upgrade()
		s.Advance(30 * time.Second)
		s.wantUsed(gpus, "3")
		p.wantRunning()
	})
}

// serveDevicesAsBeta has the server pose as one that has resource.k8s.io only in v1beta1.
func (s *testCluster) serveDevicesAsBeta() {
	rewriteJSON(s, "/apis", func(groups *apidiscoveryv2.APIGroupDiscoveryList) {
		for _, group := range groups.Items {
			if group.Name == "resource.k8s.io" {
				group.Versions[0].Version = "v1beta1"
			}
		}
	})
	s.interceptors.Add(func(r faults.Request) (*http.Response, error) {
		if r.APIGroup == "resource.k8s.io" && r.APIVersion == "v1" {
			return faults.Refuse(apierrors.NewNotFound(schema.GroupResource{}, ""))
		}
		r.Raw.URL.Path = strings.Replace(r.Raw.URL.Path, "/v1beta1/", "/v1/", 1)
		return r.Send()
	})
}

func TestDevicesAreCountedInAnOlderVersion(t *testing.T) {
	withCluster(t, func(s *testCluster) {
		s.Create(claim)
		s.Create(quota)
		s.serveDevicesAsBeta()
		s.interceptors.Add(rewrite(func(r faults.Request) bool {
			return r.Is("list", "resourceclaims") && r.Namespace != ""
		}, func(body []byte) []byte {
			const flat = `"deviceClassName":"gpu","allocationMode":"ExactCount","count":3`
			older := bytes.ReplaceAll(body, []byte(`"exactly":{`+flat+`}`), []byte(flat))
			if bytes.Equal(older, body) {
				s.t.Errorf("there is no request to flatten in %s", body)
			}
			return older
		}))
		s.start("resourcequota")
		s.wantUsed(gpus, "3")
	})
}

func TestAServerThatIsNewerThanTheTypesIsRefused(t *testing.T) {
	withCluster(t, func(s *testCluster) {
		var reported atomic.Pointer[version.Info]
		rewriteJSON(s, "/version", func(info *version.Info) { *info = *reported.Load() })
		for _, info := range []version.Info{{GitVersion: "v1.99.0-eks-1"}, {GitVersion: "v2.0.0"}, {GitVersion: "unknown"}} {
			reported.Store(&info)
			s.start("deployment").wantRefused(info.GitVersion, "strip")
			s.start("scheduler").wantRefused(info.GitVersion, "strip")
		}
		if holder := s.holder(); holder != "" {
			t.Errorf("%s has taken the Lease", holder)
		}
		reported.Store(&version.Info{GitVersion: "v1.99.0", EmulationMajor: "1", EmulationMinor: "34"})
		p := s.start("deployment").wantRunning()

		reported.Store(&version.Info{GitVersion: "v1.99.0"})
		s.Advance(15 * time.Second)
		p.wantRefused("v1.99.0")
	})
}

func TestAClusterThatNeedsAMissingControllerIsRefused(t *testing.T) {
	withCluster(t, func(s *testCluster) {
		// None of these shows a need, and neither does what a tenant can make.
		s.Create(`{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disks.example.com}, spec: {}}`)
		s.Create(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
			metadata: {name: a, annotations: {kubernetes.io/service-account.name: a}}}`)
		s.Create(claim)
		s.start("ttl-after-finished,csrsigning,serviceaccount-token,root-ca-cert-publisher").wantRunning().stop()

		for _, tc := range [][2]string{
			{"serviceaccount-token", `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
				metadata: {namespace: kube-system, name: a, annotations: {kubernetes.io/service-account.name: a}}}`},
			{
				"root-ca-cert-publisher",
				`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: kube-root-ca.crt}}`,
			},
			{
				"bootstrapsigner", `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-public, name: cluster-info}, data: {jws-kubeconfig-abcdef: a}}`,
			},
		} {
			controller, evidence := tc[0], s.Create(tc[1])
			s.start("*").wantRefused("needs "+controller, evidence.GetKind(), "-"+controller)
			s.start("-" + controller + ",ttl-after-finished,serviceaccount-token,root-ca-cert-publisher").wantRunning().stop()
			s.Delete(evidence)
		}

		s.requestMigration()
		s.start("*", func(o *standalone.Options) { o.Elections = builtin.Elections{} }).wantRefused(migrator)
		s.start("job,-" + migrator).wantRunning().stop()
		s.start("job", func(o *standalone.Options) { o.Elections.Manager.Lease.Name = "another" }).wantRunning().stop()
		s.start("scheduler").wantRunning().stop()
	})
}

func TestWhatUpstreamHasDoneShowsWhatIsNeeded(t *testing.T) {
	withCluster(t, func(s *testCluster) {
		apply := func(path, manifest string) {
			err := s.Client.Discovery().RESTClient().Patch(types.ApplyPatchType).AbsPath(path).
				Param("fieldManager", "kube-controller-manager").Body([]byte(manifest)).Do(s.t.Context()).Error()
			if err != nil {
				s.t.Fatal(err)
			}
		}
		apply("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager",
			`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: kube-controller-manager},
			spec: {holderIdentity: upstream, leaseDurationSeconds: 3600}}`)
		s.start("deployment").wantRefused("--leader-elect-resource-name", "replicaset")
		s.start("*,-deployment").wantRunning().stop()

		s.Create(`{apiVersion: v1, kind: Node, metadata: {name: own}, spec: {podCIDR: 10.0.0.0/24}}`)
		apply("/api/v1/nodes/given", `{apiVersion: v1, kind: Node, metadata: {name: given}, spec: {podCIDR: 10.0.1.0/24}}`)
		s.start("*").wantRefused(`the Node "given"`, "--allocate-node-cidrs")
	})
}

func TestANeedThatAppearsLater(t *testing.T) {
	t.Run("a leader yields to one that can do more", func(t *testing.T) {
		withCluster(t, func(s *testCluster) {
			leader, standby := s.start("serviceaccount"), s.start("serviceaccount")
			s.start("serviceaccount,-" + migrator).wantRunning() // it plays kube-controller-manager
			first := s.holder()
			s.requestMigration()
			s.Advance(time.Minute)
			leader.wantRefused(migrator)
			standby.wantRefused(migrator)
			if holder := s.holder(); holder == "" || holder == first {
				t.Errorf("the Lease is held by %q", holder)
			}
		})
	})
	t.Run("the only leader goes on", func(t *testing.T) {
		withCluster(t, func(s *testCluster) {
			leader := s.start("serviceaccount")
			s.requestMigration()
			s.Advance(time.Minute)
			s.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: late}}`)
			s.Settle()
			clustertest.Get[*corev1.ServiceAccount](s, "late/default")
			leader.wantRunning()
		})
	})
}
