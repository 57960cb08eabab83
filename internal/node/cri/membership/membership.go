// Package membership checks that a cluster is the one that a node's folder belongs to. The agent removes every Pod that
// its cluster does not have, so in another cluster it would remove them all.
//
// The cluster must have the same certificate authority, which can be checked before any request. It must also have the
// same data, which rules out a new cluster that reuses the keys. A restored backup passes both checks.
package membership

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
)

// ErrOtherCluster is wrapped by every error that refuses a cluster.
var ErrOtherCluster = errors.New("this machine is a node of another cluster")

func otherClusterError(dir *nodedir.Dir, why string) error {
	reset := "setpoint node reset --keep-volumes"
	if dir.Path != nodedir.Default {
		reset += " --node-dir " + dir.Path
	}
	return fmt.Errorf("%w (%s): go back to that one, or first remove its Pods with '%s'", ErrOtherCluster, why, reset)
}

// CheckAuthority returns an error if none of the CA certificates in the PEM bundle is known to the folder. One in
// common is enough, so that they can be rotated. It changes nothing.
func CheckAuthority(dir *nodedir.Dir, bundle []byte) error {
	authorities, _ := cert.ParseCertsPEM(bundle) // a bundle that does not parse has none in common
	var same bool
	if recorded := dir.Record.Cluster; recorded != nil {
		same = slices.ContainsFunc(fingerprints(authorities), func(f string) bool {
			return slices.Contains(recorded.Authorities, f)
		})
	} else {
		found := certificatesIn(dir)
		same = len(found) == 0 || slices.ContainsFunc(found, func(c *x509.Certificate) bool {
			return slices.ContainsFunc(authorities, func(a *x509.Certificate) bool {
				return c.Equal(a) || c.CheckSignatureFrom(a) == nil
			})
		})
	}
	if !same {
		return otherClusterError(dir, "this cluster has another certificate authority")
	}
	return nil
}

// fingerprints returns hashes of the public keys, which stay the same when a certificate is renewed.
func fingerprints(authorities []*x509.Certificate) (all []string) {
	for _, authority := range authorities {
		all = append(all, fmt.Sprintf("sha256:%x", sha256.Sum256(authority.RawSubjectPublicKeyInfo)))
	}
	return all
}

// certificatesIn returns the certificates that identify the cluster of a folder of format 1, which has not recorded it.
// They are the node's client certificate, and the ca.crt in its Pods' service account volumes.
func certificatesIn(dir *nodedir.Dir) []*x509.Certificate {
	found, _ := cert.CertsFromFile(dir.Credential()) // only a node that has joined has the file
	for _, uid := range dir.PodUIDs() {
		folder := dir.Pod(uid).Volumes()
		volumes, _ := os.ReadDir(folder) // a Pod that has ended has none
		for _, volume := range volumes {
			if matches, _ := filepath.Match("kube-api-access-*", volume.Name()); matches {
				found = append(found, authoritiesIn(filepath.Join(folder, volume.Name()))...)
			}
		}
	}
	return found
}

// authoritiesIn reads a volume's ca.crt. It does not trust the volume, which can be an emptyDir where ca.crt is a
// symbolic link, a pipe or a huge file.
func authoritiesIn(volume string) []*x509.Certificate {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return nil
	}
	defer root.Close()
	file, err := root.OpenFile("ca.crt", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	authorities, _ := cert.ParseCertsPEM(text)
	return authorities
}

// Check returns an error unless the cluster has an object that the node knows: the kubernetes Service, the Node or one
// of its Pods. Any of them can be deleted, so one is enough. It changes nothing, and returns what the folder should now
// record of the cluster.
func Check(
	ctx context.Context, dir *nodedir.Dir, client corev1client.CoreV1Interface, bundle []byte,
) (*nodedir.Cluster, error) {
	if err := CheckAuthority(dir, bundle); err != nil {
		return nil, err
	}
	service, err := client.Services(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	node, err := client.Nodes().Get(ctx, dir.Record.Node, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	authorities, _ := cert.ParseCertsPEM(bundle)
	seen := &nodedir.Cluster{Authorities: fingerprints(authorities), Service: service.UID, Node: node.UID}

	var same bool
	uids := dir.PodUIDs()
	if recorded := dir.Record.Cluster; recorded != nil {
		same = seen.Service != "" && seen.Service == recorded.Service || seen.Node != "" && seen.Node == recorded.Node
		seen.Service, seen.Node = cmp.Or(seen.Service, recorded.Service), cmp.Or(seen.Node, recorded.Node)
	} else {
		same = len(uids) == 0 || node.Annotations[volumestate.FolderAnnotation] == dir.Record.Claims
	}
	if same {
		return seen, nil
	}
	pods, err := client.Pods("").List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", dir.Record.Node).String(),
	})
	if err != nil {
		return nil, err
	}
	for _, pod := range pods.Items {
		if slices.Contains(uids, pod.UID) {
			return seen, nil
		}
	}
	return nil, otherClusterError(dir, "this cluster knows neither the node nor any of its Pods: it may have lost its data")
}
