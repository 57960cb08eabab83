package placement

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Below minImageBytes a pull costs too little to matter, and above maxImageBytes for each image the score is full.
const (
	minImageBytes = 23 << 20
	maxImageBytes = 1000 << 20
)

// ImagesChanged reports whether a node has pulled or removed an image, which changes only its score.
func ImagesChanged(old, new *corev1.Node) bool {
	return !slices.EqualFunc(old.Status.Images, new.Status.Images, func(a, b corev1.ContainerImage) bool {
		return a.SizeBytes == b.SizeBytes && slices.Equal(a.Names, b.Names)
	})
}

func (c *Cluster) setImages(n *node, images []corev1.ContainerImage) {
	for name := range n.imageSizes {
		c.nodesWithImage.add(name, -1)
	}
	n.imageSizes = nil
	if len(images) > 0 {
		n.imageSizes = map[string]int64{}
	}
	for _, image := range images {
		for _, name := range image.Names {
			n.imageSizes[name] = image.SizeBytes
		}
	}
	for name := range n.imageSizes {
		c.nodesWithImage.add(name, 1)
	}
}

// imageScores rises with the bytes that a node need not pull. An image counts by the share of the nodes that have it,
// or else all Pods would pile up on the first node that has pulled it.
func (c *Cluster) imageScores(pod *Pod, nodes []*node) []float64 {
	if len(c.nodesWithImage) == 0 {
		return nil
	}
	images := imagesOf(pod.Pod)
	return scoreEach(nodes, func(n *node) float64 {
		var present float64
		for _, image := range images {
			present += float64(n.imageSizes[image]) * float64(c.nodesWithImage[image]) / float64(len(c.nodes))
		}
		most := float64(max(len(images), 1)) * maxImageBytes
		return (min(max(present, minImageBytes), most) - minImageBytes) / (most - minImageBytes)
	})
}

// imagesOf names the images of a Pod's containers and volumes as nodes report them, which is always with a tag.
func imagesOf(pod *corev1.Pod) (images []string) {
	add := func(image string) {
		if strings.LastIndex(image, ":") <= strings.LastIndex(image, "/") {
			image += ":latest"
		}
		images = append(images, image)
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			add(containers[i].Image)
		}
	}
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].Image; source != nil {
			add(source.Reference)
		}
	}
	return images
}
