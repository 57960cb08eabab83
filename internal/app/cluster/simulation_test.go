package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/node/simulated"
)

// Each case is a folder's life. "up" starts it as the command does, with a number for --nodes or "cri" for
// --runtime cri. "=N" wants N simulated nodes, and the Pod on node-1 only while that node exists.
func TestSimulatedNodesJoinRealOnesOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	for name, life := range map[string]string{
		"a new cluster":                     "up =3 up =3",
		"a number is remembered":            "up0 =0 up =0 up2 =2 up =2",
		"deleted nodes come back":           "up delete:node-2 =2 up =3",
		"a real node joins":                 "up pod join =0 up =0",
		"and leaves":                        "up join =0 delete:real up =0",
		"a Node made by hand":               "up bare =3 up =3",
		"this machine":                      "upcri =0 up =0",
		"this machine, later":               "up pod upcri join =0 up =0",
		"this machine fails to join":        "up upcri up =3",
		"a registration that comes late":    "up join late =0",
		"a number from before real nodes":   "up2 up join =0",
		"a number from before this machine": "up2 upcri join =0",
		"asked for, and then a real node":   "up2 join =2 up =0",
		"asked for beside a real node":      "up0 join up2 =2 up =2 upcri =2",
		"no settings, and no nodes":         "up0 forget up =0",
		"no settings, and two nodes":        "up2 forget up =2",
		"no settings, and a real node":      "up3 pod join forget up =0",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { live(t, strings.Fields(life)) })
		})
	}
}

func live(t *testing.T, steps []string) {
	folder, ctx := t.TempDir(), t.Context()
	c, client := startOn(t, Options{Controllers: []string{"none"}})
	for i, step := range steps {
		var err error
		switch name, isDelete := strings.CutPrefix(step, "delete:"); {
		case strings.HasPrefix(step, "up"):
			noError(t, c.Close())
			opts := Options{DataDir: folder, Controllers: []string{"serviceaccount"}, Nodes: 3}
			asked, _ := fmt.Sscanf(step, "up%d", &opts.Nodes)
			if opts.NodesByDefault = asked == 0; step == "upcri" {
				opts.LocalNode = &LocalNode{CheckAuthority: func([]byte) error { return nil }}
			}
			c, client = startOn(t, opts)
		case step == "join" || step == "bare":
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "real"}}
			if step == "join" {
				node.Status.NodeInfo.ContainerRuntimeVersion = "containerd://1.7.0"
			}
			_, err = client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
		case step == "pod":
			_, err = client.CoreV1().Pods("default").Create(ctx, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: "backup"},
				Spec:       corev1.PodSpec{NodeName: "node-1", Containers: []corev1.Container{{Name: "a", Image: "a"}}},
			}, metav1.CreateOptions{})
		case step == "late":
			_, err = simulated.Register(ctx, c.Config(), 1, simulated.Settings{})
		case step == "forget":
			err = os.Remove(filepath.Join(folder, "settings"))
		case isDelete:
			err = client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{})
		default:
			nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: simulated.Label})
			noError(t, err)
			pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
			noError(t, err)
			if step != fmt.Sprint("=", len(nodes.Items)) || len(nodes.Items) == 0 && len(pods.Items) > 0 {
				t.Errorf("after %v there are %d simulated nodes and %d Pods, want %s", steps[:i], len(nodes.Items), len(pods.Items), step)
			}
		}
		noError(t, err)
		<-time.After(time.Second)
	}
}
