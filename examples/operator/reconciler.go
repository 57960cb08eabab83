package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	tokenLifetime = 24 * time.Hour
	issuedAt      = "example.setpoint.dev/issued-at"
)

type reconciler struct {
	client.Client
	events events.EventRecorder
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	app := &App{}
	if err := r.Get(ctx, req.NamespacedName, app); err != nil || app.DeletionTimestamp != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	issued, err := r.keepToken(ctx, app)
	if err != nil {
		return ctrl.Result{}, err
	}
	deployment, err := r.keepDeployment(ctx, app, issued)
	if err != nil {
		return ctrl.Result{}, err
	}
	if meta.SetStatusCondition(&app.Status.Conditions, readiness(app, deployment)) {
		if err := r.Status().Update(ctx, app); err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{RequeueAfter: max(time.Until(issued.Add(tokenLifetime)), time.Millisecond)}, nil
}

func childOf(app *App) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: app.Namespace, Name: app.Name}
}

// own refuses an object that exists and is not the App's, since the App's author chooses the name.
func own(app *App, child client.Object) error {
	if child.GetUID() != "" && !metav1.IsControlledBy(child, app) {
		return fmt.Errorf("the %T %s belongs to something else", child, child.GetName())
	}
	return controllerutil.SetControllerReference(app, child, scheme)
}

func (r *reconciler) keepToken(ctx context.Context, app *App) (issued time.Time, err error) {
	secret, rotated := &corev1.Secret{ObjectMeta: childOf(app)}, false
	result, err := controllerutil.CreateOrUpdate(ctx, r, secret, func() error {
		issued, _ = time.Parse(time.RFC3339, secret.Annotations[issuedAt]) // without a time, the token counts as old
		if rotated = time.Since(issued) >= tokenLifetime; rotated {
			issued = time.Now().UTC().Truncate(time.Second)
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, issuedAt, issued.Format(time.RFC3339))
			secret.Data = map[string][]byte{"token": []byte(rand.Text())}
		}
		return own(app, secret)
	})
	if rotated && result == controllerutil.OperationResultUpdated {
		r.events.Eventf(app, secret, corev1.EventTypeNormal, "Rotated", "Rotate", "The token was replaced")
	}
	return issued, err
}

func (r *reconciler) keepDeployment(ctx context.Context, app *App, issued time.Time) (*appsv1.Deployment, error) {
	deployment := &appsv1.Deployment{ObjectMeta: childOf(app)}
	_, err := controllerutil.CreateOrUpdate(ctx, r, deployment, func() error {
		labels, pod := map[string]string{"example.setpoint.dev/app": app.Name}, &deployment.Spec.Template
		deployment.Spec.Replicas = new(ptr.Deref(app.Spec.Replicas, 1))
		deployment.Spec.Selector, pod.Labels = &metav1.LabelSelector{MatchLabels: labels}, labels
		// So that a new token rolls the Pods.
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, issuedAt, issued.Format(time.RFC3339))
		if len(pod.Spec.Containers) == 0 {
			token := corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: app.Name}}
			pod.Spec.Containers = []corev1.Container{{Name: "app", EnvFrom: []corev1.EnvFromSource{{SecretRef: &token}}}}
		}
		pod.Spec.Containers[0].Image = app.Spec.Image
		return own(app, deployment)
	})
	return deployment, err
}

func readiness(app *App, deployment *appsv1.Deployment) metav1.Condition {
	ready := metav1.Condition{
		Type: "Ready", Status: metav1.ConditionFalse, Reason: "RollingOut", ObservedGeneration: app.Generation,
	}
	status, want := deployment.Status, *deployment.Spec.Replicas
	if status.ObservedGeneration == deployment.Generation && status.Replicas == want &&
		status.UpdatedReplicas == want && status.AvailableReplicas == want {
		ready.Status, ready.Reason = metav1.ConditionTrue, "Available"
	}
	return ready
}
