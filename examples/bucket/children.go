package main

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// image is not in the spec: whoever may create a Bucket must not thereby run any program.
const image = "nginx:1.27-alpine"

func childOf(b *Bucket) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: b.Namespace, Name: b.Name, OwnerReferences: buckets.ControlledBy(b)}
}

func labelsOf(b *Bucket) map[string]string {
	return map[string]string{"example.setpoint.dev/bucket": b.Name}
}

func serviceFor(b *Bucket) *corev1.Service {
	return &corev1.Service{ObjectMeta: childOf(b), Spec: corev1.ServiceSpec{
		ClusterIP: corev1.ClusterIPNone,
		Selector:  labelsOf(b),
		Ports:     []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(80)}},
	}}
}

func serversFor(b *Bucket) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{ObjectMeta: childOf(b), Spec: appsv1.StatefulSetSpec{
		Replicas:    new(b.Spec.Replicas),
		ServiceName: b.Name,
		Selector:    &metav1.LabelSelector{MatchLabels: labelsOf(b)},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labelsOf(b)},
			Spec: corev1.PodSpec{
				AutomountServiceAccountToken: new(false),
				Containers: []corev1.Container{
					{Name: "server", Image: image, Env: []corev1.EnvVar{{Name: "BUCKET", Value: folderOf(b)}}},
				},
			},
		},
	}}
}
