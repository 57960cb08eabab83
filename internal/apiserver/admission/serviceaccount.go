package admission

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/podrefs"
	"github.com/setpoint/setpoint/internal/apiserver/auth/token"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

const (
	defaultAccount             = "default"
	tokenVolumePrefix          = "kube-api-access-"
	tokenMountPath             = "/var/run/secrets/kubernetes.io/serviceaccount"
	mountableSecretsAnnotation = "kubernetes.io/enforce-mountable-secrets"

	// In a namespace younger than youngNamespace, a Pod waits up to defaultAccountWait for the default account.
	youngNamespace     = 5 * time.Second
	defaultAccountWait = 2 * time.Second
	defaultAccountPoll = 2 * time.Millisecond
)

// serviceAccount gives every Pod an account that exists, with its token and its image pull secrets.
func serviceAccount(env *Env) plugin {
	return plugin{
		mutate: func(ctx context.Context, r request) error {
			pod, ok := created[*corev1.Pod](r)
			if !ok {
				return nil
			}
			if isMirror(pod) {
				return checkMirror(r, pod)
			}
			pod.Spec.ServiceAccountName = cmp.Or(pod.Spec.ServiceAccountName, defaultAccount)
			pod.Spec.DeprecatedServiceAccount = pod.Spec.ServiceAccountName
			account, err := accountOf(ctx, env.Cache, r, pod)
			if err != nil {
				return err
			}
			if ptr.Deref(cmp.Or(pod.Spec.AutomountServiceAccountToken, account.AutomountServiceAccountToken), true) {
				mountToken(pod)
			}
			if len(pod.Spec.ImagePullSecrets) == 0 {
				pod.Spec.ImagePullSecrets = slices.Clone(account.ImagePullSecrets)
			}
			return nil
		},
		validate: func(ctx context.Context, r request) error {
			pod, ok := written[*corev1.Pod](r, "ephemeralcontainers")
			switch {
			case !ok:
				return nil
			case isMirror(pod):
				return checkMirror(r, pod)
			case pod.Spec.ServiceAccountName == "":
				return r.forbid("no service account specified for pod %s/%s", r.GetNamespace(), pod.Name)
			}
			account, err := accountOf(ctx, env.Cache, r, pod)
			if err != nil {
				return err
			}
			return checkMountableSecrets(r, pod, account)
		},
	}
}

func accountOf(ctx context.Context, cache registry.Cache, r request, pod *corev1.Pod) (*corev1.ServiceAccount, error) {
	namespace, name := r.GetNamespace(), pod.Spec.ServiceAccountName
	account, found := registry.Get[*corev1.ServiceAccount](cache, namespace, name)
	if !found && name == defaultAccount && isYoung(cache, namespace) {
		// The controller is probably about to create it. A timeout leaves found false.
		_ = wait.PollUntilContextTimeout(ctx, defaultAccountPoll, defaultAccountWait, false, func(context.Context) (bool, error) {
			account, found = registry.Get[*corev1.ServiceAccount](cache, namespace, name)
			return found, nil
		})
	}
	if !found {
		return nil, r.forbid("error looking up service account %s/%s: %w", namespace,
			name, apierrors.NewNotFound(corev1.Resource("serviceaccount"), name))
	}
	return account, nil
}

func isYoung(cache registry.Cache, namespace string) bool {
	ns, found := registry.Get[*corev1.Namespace](cache, "", namespace)
	return found && time.Since(ns.CreationTimestamp.Time) < youngNamespace
}

// mountToken gives the token to each container that has nothing else at its path.
func mountToken(pod *corev1.Pod) {
	name := names.SimpleNameGenerator.GenerateName(tokenVolumePrefix)
	existing := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return strings.HasPrefix(v.Name, tokenVolumePrefix)
	})
	if existing >= 0 {
		name = pod.Spec.Volumes[existing].Name
	}
	mounted := false
	for containerType, c := range containers(pod) {
		if containerType != ephemeralContainer && !slices.ContainsFunc(c.VolumeMounts,
			func(m corev1.VolumeMount) bool { return m.MountPath == tokenMountPath }) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, ReadOnly: true, MountPath: tokenMountPath})
			mounted = true
		}
	}
	if mounted && existing < 0 {
		pod.Spec.Volumes = append(pod.Spec.Volumes,
			corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: tokenVolume()}})
	}
}

func tokenVolume() *corev1.ProjectedVolumeSource {
	return &corev1.ProjectedVolumeSource{
		DefaultMode: ptr.To(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{
				Path: corev1.ServiceAccountTokenKey, ExpirationSeconds: ptr.To[int64](token.MountedSeconds),
			}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
				Items: []corev1.KeyToPath{
					{Key: corev1.ServiceAccountRootCAKey, Path: corev1.ServiceAccountRootCAKey},
				},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{
				Path:     corev1.ServiceAccountNamespaceKey,
				FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"},
			}}}},
		},
	}
}

func isMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// checkMirror keeps credentials from the Pods that a node writes itself.
func checkMirror(r request, pod *corev1.Pod) error {
	if pod.Spec.ServiceAccountName != "" {
		return r.forbid("a mirror pod may not reference service accounts")
	}
	if len(podrefs.Secrets(pod)) > 0 {
		return r.forbid("a mirror pod may not reference secrets")
	}
	if projects(pod, func(p corev1.VolumeProjection) bool { return p.ServiceAccountToken != nil }) {
		return r.forbid("a mirror pod may not use ServiceAccountToken volume projections")
	}
	return nil
}

// projects reports whether a source of one of the Pod's projected volumes matches.
func projects(pod *corev1.Pod, matches func(corev1.VolumeProjection) bool) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, matches)
	})
}

// checkMountableSecrets holds a Pod to the secrets that its account lists, if the account asks for that.
func checkMountableSecrets(r request, pod *corev1.Pod, account *corev1.ServiceAccount) error {
	if enforced, _ := strconv.ParseBool(account.Annotations[mountableSecretsAnnotation]); !enforced {
		return nil
	}
	used, _ := podrefs.Contents(pod)
	for _, name := range used {
		if !slices.ContainsFunc(account.Secrets, func(s corev1.ObjectReference) bool { return s.Name == name }) {
			return r.forbid("secret %q is not allowed because service account %s does not reference that secret",
				name, account.Name)
		}
	}
	for i, secret := range pod.Spec.ImagePullSecrets {
		if !slices.Contains(account.ImagePullSecrets, secret) {
			return r.forbid(
				"imagePullSecrets[%d].name=%q is not allowed because service account %s does not reference that imagePullSecret", i, secret.Name, account.Name)
		}
	}
	return nil
}
