package cluster

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/storage/backup"
)

func asVersion(folder string, config features.Config) Options {
	opts := withoutControllers(folder)
	opts.Kubernetes = config
	return opts
}

func TestAFolderAndItsBackupKeepTheirVersion(t *testing.T) {
	folder, restored := t.TempDir(), filepath.Join(t.TempDir(), "restored")
	for _, step := range []struct {
		asked features.Config
		want  string
	}{
		{features.Config{Version: "v1.33.1", Gates: map[string]bool{"ImageVolume": true}}, "1.33 with ImageVolume=true"},
		{features.Config{Version: "1.36", Gates: map[string]bool{"CBORServingAndStorage": true}}, "cannot honour"},
		{features.Config{RuntimeConfig: map[string]bool{"apiextensions.k8s.io/v1": false}}, "cannot switch off apiextensions.k8s.io/v1"},
		{features.Config{
			Gates: map[string]bool{"DynamicResourceAllocation": true}, RuntimeConfig: map[string]bool{"resource.k8s.io/v1alpha3": true},
		}, "cannot serve resource.k8s.io/v1alpha3/deviceclasses"},
		{features.Config{}, "1.33 with ImageVolume=true"},
		{features.Config{Gates: map[string]bool{}}, "1.33"},
		{features.Config{Gates: map[string]bool{"ProcMountType": false}}, "1.33 with ProcMountType=false"},
		{features.Config{Version: "1.36"}, "1.36"},
	} {
		c, err := Start(t.Context(), asVersion(folder, step.asked))
		if err != nil {
			if !strings.Contains(err.Error(), step.want) {
				t.Fatalf("with %+v: %v, want %s", step.asked, err, step.want)
			}
			continue
		}
		if got := c.Features().String(); got != step.want {
			t.Errorf("with %+v the cluster is %s, want %s", step.asked, got, step.want)
		}
		noError(t, c.Close())
	}
	c, _ := startOn(t, withoutControllers(folder))
	var file bytes.Buffer
	noError(t, c.writeBackup(&file))
	b, err := backup.Read(&file)
	noError(t, err)
	noError(t, RestoreFolder(b, restored))
	if c, _ := startOn(t, withoutControllers(restored)); c.Features().String() != "1.36" {
		t.Errorf("the restored cluster is %s", c.Features())
	}
}

func TestAnOlderVersionLosesNothing(t *testing.T) {
	ctx, folder := t.Context(), t.TempDir()
	c, client := startOn(t, asVersion(folder, features.Config{}))
	_, err := client.CoreV1().PodTemplates("default").Create(ctx, &corev1.PodTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: "t"},
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{
			HostnameOverride: new("h"), Containers: []corev1.Container{{Name: "c", Image: "i"}},
			Volumes: []corev1.Volume{{Name: "v", VolumeSource: corev1.VolumeSource{Image: &corev1.ImageVolumeSource{Reference: "i"}}}},
		}},
	}, metav1.CreateOptions{})
	noError(t, err)
	_, err = client.AdmissionregistrationV1().MutatingAdmissionPolicyBindings().Create(ctx, &admissionv1.MutatingAdmissionPolicyBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "b"}, Spec: admissionv1.MutatingAdmissionPolicyBindingSpec{PolicyName: "p"},
	}, metav1.CreateOptions{})
	noError(t, err)
	noError(t, c.Close())

	for _, version := range []string{"1.31", "1.37"} {
		c, client = startOn(t, asVersion(folder, features.Config{Version: version}))
		templates := client.CoreV1().PodTemplates("default")
		read, err := templates.Patch(ctx, "t", types.MergePatchType, []byte(`{"metadata": {"labels": {"a": "`+version+`"}}}`),
			metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict})
		noError(t, err)
		read.Template.Spec.Containers[0].Image = version
		read, err = templates.Update(ctx, read, metav1.UpdateOptions{})
		noError(t, err)
		if spec := read.Template.Spec; spec.HostnameOverride == nil || len(spec.Volumes) != 1 || spec.Volumes[0].Image == nil {
			t.Errorf("%s has left %+v", version, spec)
		}
		_, err = client.AdmissionregistrationV1().MutatingAdmissionPolicyBindings().Get(ctx, "b", metav1.GetOptions{})
		if version == "1.31" && !apierrors.IsNotFound(err) || version == "1.37" && err != nil {
			t.Errorf("%s answers %v for a kind of 1.36", version, err)
		}
		noError(t, c.Close())
	}
}
