//go:build linux

package cri

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/node/cri/membership"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/join"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// record1 is a node.json of format 1.
const record1 = `{"format":1,"claims":"CLAIMS","node":"a","runtimeEndpoint":"unix:///run/containerd/containerd.sock",` +
	`"cgroupParent":"/setpoint","cniConfDir":"/etc/cni/net.d"}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newAuthority(t *testing.T) *pki.Authority {
	text, err := pki.NewAuthority()
	must(t, err)
	authority, err := pki.LoadAuthority(text)
	must(t, err)
	return authority
}

// agentIn returns an Agent that is complete enough to register. A folder without a record gets one of format 1.
func agentIn(t *testing.T, folder string, client kubernetes.Interface, authorities []byte) *Agent {
	if !nodedir.Exists(folder) {
		must(t, os.WriteFile(filepath.Join(folder, "node.json"), []byte(record1), 0o600))
	}
	dir, err := nodedir.Open(folder)
	must(t, err)
	must(t, dir.Close())
	return &Agent{
		config: Config{Name: "a"}, log: slog.New(slog.DiscardHandler), dir: dir, client: client, authorities: authorities,
	}
}

func self() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{volumestate.FolderAnnotation: "CLAIMS"}},
	}
}

func expectRefusal(t *testing.T, what string, err error, refused bool) {
	t.Helper()
	is := errors.Is(err, membership.ErrOtherCluster) && strings.Contains(err.Error(), "node reset")
	if is != refused || !is && err != nil {
		t.Errorf("%s: got %v, want a refusal: %t", what, err, refused)
	}
}

func withCluster(t *testing.T, test func(*testing.T, *clustertest.Cluster, kubernetes.Interface)) {
	options := clustertest.Options{Controllers: []string{"serviceaccount"}}
	clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
		must(t, join.AllowRouting(t.Context(), c.RESTConfig()))
		test(t, c, c.As("system:node:a", "system:nodes"))
	})
}

func runPod(t *testing.T, c *clustertest.Cluster, a *Agent) *corev1.Pod {
	c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {nodeName: a, containers: [{name: c, image: i}]}}`)
	pod := clustertest.Get[*corev1.Pod](c, "p")
	must(t, os.MkdirAll(a.dir.Pod(pod.UID).Volumes(), 0o700))
	return pod
}

func TestAClusterWithTheSameCAButOtherDataIsRefused(t *testing.T) {
	keys := newAuthority(t).CertificatePEM()
	for _, recorded := range []bool{true, false} {
		folder := t.TempDir()
		withCluster(t, func(t *testing.T, c *clustertest.Cluster, client kubernetes.Interface) {
			a := agentIn(t, folder, client, keys)
			must(t, a.register(t.Context(), self(), isPermanentError))
			runPod(t, c, a)
			if recorded {
				must(t, a.confirmCluster(t.Context()))
			}
		})
		withCluster(t, func(t *testing.T, c *clustertest.Cluster, client kubernetes.Interface) {
			a := agentIn(t, folder, client, keys)
			runPod(t, c, agentIn(t, t.TempDir(), client, keys)) // another Pod with the same name
			c.Settle()
			revision := c.Revision()
			expectRefusal(t, "at the start", a.register(t.Context(), self(), isPermanentError), true)
			running, ctx := errgroup.WithContext(t.Context())
			if known, _ := a.startCaches(ctx, running); known != nil {
				t.Fatal("an agent that runs has taken the list of Pods")
			}
			expectRefusal(t, "at a new list", running.Wait(), true)
			if c.Revision() != revision || (agentIn(t, folder, client, keys).dir.Record.Cluster != nil) != recorded {
				t.Error("the refusal has changed the cluster or the folder")
			}
		})
	}
}

func TestOneKnownObjectIdentifiesTheCluster(t *testing.T) {
	keys := newAuthority(t).CertificatePEM()
	for _, test := range []struct {
		recorded bool
		deleted  string
	}{{true, "node pod"}, {true, "service pod"}, {true, "service node"}, {false, "node"}, {false, "pod"}} {
		withCluster(t, func(t *testing.T, c *clustertest.Cluster, client kubernetes.Interface) {
			folder := t.TempDir()
			a := agentIn(t, folder, client, keys)
			must(t, a.register(t.Context(), self(), isPermanentError))
			pod := runPod(t, c, a)
			if test.recorded {
				must(t, a.confirmCluster(t.Context()))
			}
			core := c.Client.CoreV1()
			for name := range strings.FieldsSeq(test.deleted) {
				switch name {
				case "pod":
					c.Delete(pod, *metav1.NewDeleteOptions(0))
				case "node":
					must(t, core.Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
				case "service":
					must(t, core.Services("default").Delete(t.Context(), "kubernetes", metav1.DeleteOptions{}))
				}
			}
			expectRefusal(t, "without the "+test.deleted, agentIn(t, folder, client, keys).confirmCluster(t.Context()), false)
			if format := agentIn(t, folder, client, keys).dir.Record.Format; format != 2 {
				t.Errorf("the folder has format %d", format)
			}
		})
	}
}

func TestAnotherAuthorityIsRefusedBeforeAnyRequest(t *testing.T) {
	ours, theirs := newAuthority(t), newAuthority(t).CertificatePEM()
	tokenVolume := func(a *Agent) string {
		volume := filepath.Join(a.dir.Pod("uid").Volumes(), "kube-api-access-abcde")
		must(t, os.MkdirAll(volume, 0o700))
		return filepath.Join(volume, "ca.crt")
	}
	for evidence, leave := range map[string]func(*Agent){
		"a record": func(a *Agent) {
			withCluster(t, func(t *testing.T, _ *clustertest.Cluster, client kubernetes.Interface) {
				a.client = client
				must(t, a.confirmCluster(t.Context()))
			})
		},
		"the node's certificate": func(a *Agent) {
			pair, err := ours.Client("system:node:a")
			must(t, err)
			must(t, os.WriteFile(a.dir.Credential(), append(pair.Certificate, pair.Key...), 0o600))
		},
		"a Pod's ca.crt": func(a *Agent) { must(t, os.WriteFile(tokenVolume(a), ours.CertificatePEM(), 0o600)) },
		"none":           func(a *Agent) { must(t, syscall.Mkfifo(tokenVolume(a), 0o600)) },
	} {
		folder := t.TempDir()
		leave(agentIn(t, folder, nil, ours.CertificatePEM()))
		a := agentIn(t, folder, nil, nil)
		expectRefusal(t, evidence+", its own", a.CheckAuthority(ours.CertificatePEM()), false)
		expectRefusal(t, evidence+", in a rotation", a.CheckAuthority(append(ours.CertificatePEM(), theirs...)), false)
		expectRefusal(t, evidence+", another", a.CheckAuthority(theirs), evidence != "none")
	}
}
