package apiclient

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// OpenAPI returns the JSON of a group version's OpenAPI v3 document.
func (c *Client) OpenAPI(ctx context.Context, version schema.GroupVersion) ([]byte, error) {
	root := "/openapi/v3/apis"
	if version.Group == "" {
		root = "/openapi/v3/api"
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	result := c.typed.Get().AbsPath(root, version.Group, version.Version).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	body, _ := result.Raw()
	return body, result.Error()
}
