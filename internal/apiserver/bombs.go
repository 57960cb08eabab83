package apiserver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	sigsyaml "sigs.k8s.io/yaml"
)

// refuseBombs turns away small bodies that would take much memory or time.
func (s *Server) refuseBombs(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		if req.Method == http.MethodGet || isLongRunning(req, info) || isOwnRequest(req) || isPublic(info) {
			next.ServeHTTP(w, req)
			return
		}
		body, err := readBody(req)
		if err == nil {
			err = s.checkBody(req.Context(), body, mediaTypeOf(req), info)
		}
		if err != nil {
			s.writeError(w, req, err)
			return
		}
		next.ServeHTTP(w, withBody(req, body))
		if req.Context().Err() != nil {
			s.awaitAbandonedWrite(len(body))
		}
	})
}

// awaitAbandonedWrite keeps a write's seat for as long as its current step may take. The library's handler returns as
// soon as the client leaves, and nothing tells when its goroutine has stopped. Without this, a user could pile up such
// goroutines by hanging up.
func (s *Server) awaitAbandonedWrite(bodyBytes int) {
	select {
	case <-time.After(time.Second + requestTimeout*time.Duration(bodyBytes)/maxRequestBytes):
	case <-s.running.Done():
	}
}

// A bufferedBody lets a later filter have the bytes without copying them.
type bufferedBody struct {
	bytes.Reader
	data []byte
}

func (*bufferedBody) Close() error { return nil }

func withBody(req *http.Request, data []byte) *http.Request {
	if _, buffered := req.Body.(*bufferedBody); buffered {
		return req
	}
	body := &bufferedBody{data: data}
	body.Reset(data)
	req = req.WithContext(req.Context()) // a copy, whose body may be replaced
	req.Body = body
	return req
}

// readBody returns the whole body, or an error for the client. Call withBody before passing the request on.
func readBody(req *http.Request) ([]byte, error) {
	if body, buffered := req.Body.(*bufferedBody); buffered {
		return body.data, nil
	}
	// A client that only announces a large body gets no memory for it.
	const mostAhead = 32 << 10
	body := bytes.NewBuffer(make([]byte, 0, min(max(req.ContentLength, 0), mostAhead)+bytes.MinRead))
	switch _, err := body.ReadFrom(io.LimitReader(req.Body, maxRequestBytes+1)); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, apierrors.NewTimeoutError("the body of the request did not arrive in time", 0)
	case err != nil:
		return nil, apierrors.NewBadRequest("reading the request: " + err.Error())
	case body.Len() > maxRequestBytes:
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxRequestBytes))
	}
	return body.Bytes(), nil
}

// mediaTypeOf drops the parameters, which have no say in how a body is decoded.
func mediaTypeOf(req *http.Request) string {
	mediaType, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// checkBody leaves to checkedCodecs what they will see.
func (s *Server) checkBody(ctx context.Context, body []byte, mediaType string, info *request.RequestInfo) error {
	if mediaType == runtime.ContentTypeProtobuf {
		return nil
	}
	if strings.HasSuffix(mediaType, "yaml") && !json.Valid(body) {
		if err := checkAliases(body); err != nil {
			return err
		}
		body, _ = sigsyaml.YAMLToJSON(body) // the handler reports what is wrong with it
	}
	if err := checkNesting(body); err != nil {
		return err
	}
	patchType := types.PatchType(mediaType)
	route := s.routes[path.Join(info.APIGroup, info.APIVersion, info.Resource, info.Subresource)]
	switch {
	case patchType == types.JSONPatchType:
		return cmp.Or(checkWidthInJSON(body, false), s.checkJSONPatchCost(ctx, body, info))
	case route == nil:
		return cmp.Or(checkWidthInJSON(body, false), checkOwnersInJSON(body))
	case patchType != types.StrategicMergePatchType && patchType != types.ApplyYAMLPatchType:
		return nil
	}
	// The results of these two pass no decoder. They can set a quantity only in the place that it has in the patch.
	empty := route.New()
	if err := s.quantities.JSON(body, kindOf(empty)); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if err := checkWidthInJSON(body, true); err != nil {
		return err
	}
	if patchType == types.StrategicMergePatchType {
		return s.checkMergeCost(ctx, body, info, empty)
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
