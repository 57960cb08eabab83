package simulated

import (
	"context"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	storagev1client "k8s.io/client-go/kubernetes/typed/storage/v1"
)

// deleteAttachments frees the volumes of nodes that were removed on purpose, and so have not failed. It ignores errors,
// because the volumes are detached anyway after some minutes.
func deleteAttachments(
	ctx context.Context, timeout time.Duration, client storagev1client.VolumeAttachmentInterface, nodes sets.Set[string],
) {
	all, err := client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	_, _ = concurrently(ctx, timeout, all.Items, func(ctx context.Context, attachment storagev1.VolumeAttachment) error {
		if nodes.Has(attachment.Spec.NodeName) {
			_ = client.Delete(ctx, attachment.Name, *metav1.NewPreconditionDeleteOptions(string(attachment.UID)))
		}
		return nil
	})
}
