package limits

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// checkAliases adds to the YAML decoder's limit, which is on the number of aliases and not their size.
func checkAliases(body []byte) error {
	if bytes.IndexByte(body, '&') < 0 || bytes.IndexByte(body, '*') < 0 {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(body, &document); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if expandedSize(&document, map[*yaml.Node]int{}) > MaxRequestBytes {
		return apierrors.NewRequestEntityTooLargeError(
			fmt.Sprintf("with its aliases expanded the body is over the limit of %d bytes", MaxRequestBytes))
	}
	return nil
}

// expandedSize stops counting just beyond the limit, where it also puts an alias that contains itself.
func expandedSize(node *yaml.Node, anchored map[*yaml.Node]int) int {
	const tooLarge = MaxRequestBytes + 1
	if node.Alias != nil {
		return anchored[node.Alias]
	}
	if node.Anchor != "" {
		anchored[node] = tooLarge
	}
	size := 1 + len(node.Value)
	for _, child := range node.Content {
		size = min(size+expandedSize(child, anchored), tooLarge)
	}
	if node.Anchor != "" {
		anchored[node] = size
	}
	return size
}
