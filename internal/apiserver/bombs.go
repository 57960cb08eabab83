package apiserver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"

	"go.yaml.in/yaml/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"
	sigsyaml "sigs.k8s.io/yaml"
)

func init() {
	// Without this, a JSON patch that copies a field into itself doubles it with each operation.
	jsonpatch.AccumulatedCopySizeLimit = maxRequestBytes
}

// refuseBombs turns away small bodies that would become huge.
func (s *Server) refuseBombs(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		if req.Method == http.MethodGet || isLongRunning(req, info) || isOwnRequest(req) {
			next.ServeHTTP(w, req)
			return
		}
		body, err := io.ReadAll(io.LimitReader(req.Body, maxRequestBytes+1))
		if err != nil {
			s.writeError(w, req, apierrors.NewBadRequest("reading the request: "+err.Error()))
			return
		}
		if err := s.checkBody(body, strings.ToLower(req.Header.Get("Content-Type")), info); err != nil {
			s.writeError(w, req, err)
			return
		}
		req = req.WithContext(req.Context()) // a copy, whose body may be replaced
		req.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, req)
	})
}

func (s *Server) checkBody(body []byte, contentType string, info *request.RequestInfo) error {
	if len(body) > maxRequestBytes {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxRequestBytes))
	}
	if strings.Contains(contentType, "yaml") && !json.Valid(body) {
		if err := checkAliases(body); err != nil {
			return err
		}
		body, _ = sigsyaml.YAMLToJSON(body) // the handler reports what is wrong with it
	}
	if !strings.Contains(contentType, "protobuf") {
		if err := checkNesting(body); err != nil {
			return err
		}
	}
	if route := s.routes[path.Join(info.APIGroup, info.APIVersion, info.Resource, info.Subresource)]; route != nil {
		return s.checkQuantities(body, contentType, route.New)
	}
	return nil
}

// checkAliases adds to the YAML decoder's limit, which is on the number of aliases and not their size.
func checkAliases(body []byte) error {
	if bytes.IndexByte(body, '&') < 0 || bytes.IndexByte(body, '*') < 0 {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(body, &document); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if expandedSize(&document, map[*yaml.Node]int{}) > maxRequestBytes {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("with its aliases expanded the body is over the limit of %d bytes", maxRequestBytes))
	}
	return nil
}

// expandedSize stops counting just beyond the limit, where it also puts an alias that contains itself.
func expandedSize(node *yaml.Node, anchored map[*yaml.Node]int) int {
	const tooLarge = maxRequestBytes + 1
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
