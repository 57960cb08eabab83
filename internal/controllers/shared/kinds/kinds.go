// Package kinds holds the handles through which controllers read and write the built-in kinds.
package kinds

import (
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/control"
)

// The built-in kinds that controllers use.
var (
	CertificateSigningRequests = control.ClusterScoped[*certificatesv1.CertificateSigningRequest](certificatesv1.SchemeGroupVersion, "certificatesigningrequests")
	ClusterRoles               = control.ClusterScoped[*rbacv1.ClusterRole](rbacv1.SchemeGroupVersion, "clusterroles")
	ClusterTrustBundles        = control.ClusterScoped[*certificatesv1.ClusterTrustBundle](certificatesv1.SchemeGroupVersion, "clustertrustbundles")
	ConfigMaps                 = control.Namespaced[*corev1.ConfigMap](corev1.SchemeGroupVersion, "configmaps")
	ControllerRevisions        = control.Namespaced[*appsv1.ControllerRevision](appsv1.SchemeGroupVersion, "controllerrevisions")
	CronJobs                   = control.Namespaced[*batchv1.CronJob](batchv1.SchemeGroupVersion, "cronjobs")
	CSIDrivers                 = control.ClusterScoped[*storagev1.CSIDriver](storagev1.SchemeGroupVersion, "csidrivers")
	CSINodes                   = control.ClusterScoped[*storagev1.CSINode](storagev1.SchemeGroupVersion, "csinodes")
	DaemonSets                 = control.Namespaced[*appsv1.DaemonSet](appsv1.SchemeGroupVersion, "daemonsets")
	Deployments                = control.Namespaced[*appsv1.Deployment](appsv1.SchemeGroupVersion, "deployments")
	Endpoints                  = control.Namespaced[*corev1.Endpoints](corev1.SchemeGroupVersion, "endpoints")
	EndpointSlices             = control.Namespaced[*discoveryv1.EndpointSlice](discoveryv1.SchemeGroupVersion, "endpointslices")
	HorizontalPodAutoscalers   = control.Namespaced[*autoscalingv2.HorizontalPodAutoscaler](autoscalingv2.SchemeGroupVersion, "horizontalpodautoscalers")
	Jobs                       = control.Namespaced[*batchv1.Job](batchv1.SchemeGroupVersion, "jobs")
	Leases                     = control.Namespaced[*coordinationv1.Lease](coordinationv1.SchemeGroupVersion, "leases")
	LimitRanges                = control.Namespaced[*corev1.LimitRange](corev1.SchemeGroupVersion, "limitranges")
	Namespaces                 = control.ClusterScoped[*corev1.Namespace](corev1.SchemeGroupVersion, "namespaces")
	Nodes                      = control.ClusterScoped[*corev1.Node](corev1.SchemeGroupVersion, "nodes")
	PersistentVolumeClaims     = control.Namespaced[*corev1.PersistentVolumeClaim](corev1.SchemeGroupVersion, "persistentvolumeclaims")
	PersistentVolumes          = control.ClusterScoped[*corev1.PersistentVolume](corev1.SchemeGroupVersion, "persistentvolumes")
	PodCertificateRequests     = control.Namespaced[*certificatesv1.PodCertificateRequest](certificatesv1.SchemeGroupVersion, "podcertificaterequests")
	PodDisruptionBudgets       = control.Namespaced[*policyv1.PodDisruptionBudget](policyv1.SchemeGroupVersion, "poddisruptionbudgets")
	Pods                       = control.Namespaced[*corev1.Pod](corev1.SchemeGroupVersion, "pods")
	PriorityClasses            = control.ClusterScoped[*schedulingv1.PriorityClass](schedulingv1.SchemeGroupVersion, "priorityclasses")
	ReplicaSets                = control.Namespaced[*appsv1.ReplicaSet](appsv1.SchemeGroupVersion, "replicasets")
	ReplicationControllers     = control.Namespaced[*corev1.ReplicationController](corev1.SchemeGroupVersion, "replicationcontrollers")
	ResourceClaims             = control.Namespaced[*resourcev1.ResourceClaim](resourcev1.SchemeGroupVersion, "resourceclaims")
	ResourceQuotas             = control.Namespaced[*corev1.ResourceQuota](corev1.SchemeGroupVersion, "resourcequotas")
	Secrets                    = control.Namespaced[*corev1.Secret](corev1.SchemeGroupVersion, "secrets")
	ServiceAccounts            = control.Namespaced[*corev1.ServiceAccount](corev1.SchemeGroupVersion, "serviceaccounts")
	Services                   = control.Namespaced[*corev1.Service](corev1.SchemeGroupVersion, "services")
	StatefulSets               = control.Namespaced[*appsv1.StatefulSet](appsv1.SchemeGroupVersion, "statefulsets")
	StorageClasses             = control.ClusterScoped[*storagev1.StorageClass](storagev1.SchemeGroupVersion, "storageclasses")
	VolumeAttachments          = control.ClusterScoped[*storagev1.VolumeAttachment](storagev1.SchemeGroupVersion, "volumeattachments")
	VolumeAttributesClasses    = control.ClusterScoped[*storagev1.VolumeAttributesClass](storagev1.SchemeGroupVersion, "volumeattributesclasses")
)

// PodsByNode finds the Pods that are bound to a node. It is shared because an index costs memory for each Pod.
var PodsByNode = Pods.Index(func(pod *corev1.Pod) []string {
	if pod.Spec.NodeName == "" {
		return nil
	}
	return []string{pod.Spec.NodeName}
})
