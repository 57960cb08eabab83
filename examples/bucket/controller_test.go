package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/setpointtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs the controller with just the role that it prints. Folders lists the paths that it has made.
func start(t *testing.T, c *setpointtest.Cluster) (op *setpointtest.Operator, folders func() []string) {
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, root.Close()) })
	controller := newController(disk{root})
	role, err := yaml.Marshal(control.ClusterRole("bucket", control.Options{}, controller))
	must(t, err)
	c.Apply("crd.yaml")
	c.ApplyYAML(string(role) + `
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: system, name: bucket}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: bucket},
 roleRef: {kind: ClusterRole, name: bucket}, subjects: [{kind: ServiceAccount, namespace: system, name: bucket}]}`)
	op = c.StartOperator("system/bucket", func(ctx context.Context, config *rest.Config) error {
		return control.Run(ctx, config, control.Options{}, controller)
	})
	return op, func() []string {
		paths, err := filepath.Glob(filepath.Join(root.Name(), "*"))
		must(t, err)
		return paths
	}
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Fatalf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func TestABucketComesAndGoesWhateverFails(t *testing.T) {
	t.Parallel()
	setpointtest.Sweep(t, func(t *testing.T, c *setpointtest.Cluster) {
		op, folders := start(t, c)
		c.Apply("photos.yaml")
		c.Settle()
		c.WantCondition("bucket/photos", "Ready", "True")
		c.WantField("statefulset/photos", ".status.readyReplicas", "2")
		wantFile(t, filepath.Join(folders()[0], "index.html"), "<h1>Photos</h1>")
		c.WantNoWrites(op.Restart)

		c.Delete("bucket/photos")
		c.Settle()
		c.WantGone("bucket/photos")
		c.WantGone("service/photos")
		if left := folders(); len(left) > 0 {
			t.Errorf("%q is left", left)
		}
	})
}

func TestDriftIsRepaired(t *testing.T) {
	t.Parallel()
	setpointtest.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		_, folders := start(t, c)
		c.Apply("photos.yaml")
		c.Settle()
		index := filepath.Join(folders()[0], "index.html")

		must(t, os.RemoveAll(folders()[0]))
		c.Patch("statefulset/photos", "spec: {replicas: 4}")
		c.Delete("service/photos")
		c.Advance(31 * time.Second)
		c.Settle()
		wantFile(t, index, "<h1>Photos</h1>")
		c.WantField("statefulset/photos", ".status.replicas", "2")
		c.WantField("service/photos", ".spec.clusterIP", "None")

		// A link in the file's place is replaced, and not written through.
		victim := filepath.Join(t.TempDir(), "victim")
		must(t, os.WriteFile(victim, []byte("untouched"), 0o600))
		must(t, os.Remove(index))
		must(t, os.Symlink(victim, index))
		c.Advance(31 * time.Second)
		wantFile(t, index, "<h1>Photos</h1>")
		wantFile(t, victim, "untouched")
	})
}

func TestTheSpecIsNotTrusted(t *testing.T) {
	t.Parallel()
	setpointtest.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		_, folders := start(t, c)
		for i, spec := range []string{`files: {../escape: x}`, `files: {/etc/escape: x}`, `files: {"..": x}`,
			`files: {'a\b': x}`, `replicas: 100000`} {
			c.ApplyYAML(fmt.Sprintf(`{apiVersion: example.setpoint.dev/v1, kind: Bucket, metadata: {name: bad-%d}, spec: {%s}}`, i, spec))
			c.Settle()
			c.WantField(fmt.Sprint("bucket/bad-", i), ".status.conditions[0].reason", "InvalidSpec")
			c.WantGone(fmt.Sprint("statefulset/bad-", i))
		}
		if made := folders(); len(made) > 0 {
			t.Errorf("%q was made", made)
		}

		// A Bucket's name gives no power over somebody else's Service.
		c.ApplyYAML(`{apiVersion: example.setpoint.dev/v1, kind: Bucket, metadata: {name: kubernetes}, spec: {}}`)
		c.AllowErrors("belongs to something else")
		c.Settle()
		c.WantField("bucket/kubernetes", ".status.conditions[0].reason", "WriteFailed")
		c.WantField("service/kubernetes", ".spec.selector", "")
	})
}
