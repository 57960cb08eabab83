package apiserver

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/apiserver/limits"
)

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
	const maxPreallocated = 32 << 10
	body := bytes.NewBuffer(make([]byte, 0, min(max(req.ContentLength, 0), maxPreallocated)+bytes.MinRead))
	switch _, err := body.ReadFrom(io.LimitReader(req.Body, limits.MaxRequestBytes+1)); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, apierrors.NewTimeoutError("the body of the request did not arrive in time", 0)
	case err != nil:
		return nil, apierrors.NewBadRequest("reading the request: " + err.Error())
	case body.Len() > limits.MaxRequestBytes:
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", limits.MaxRequestBytes))
	}
	return body.Bytes(), nil
}

// mediaTypeOf drops the parameters, which have no say in how a body is decoded.
func mediaTypeOf(req *http.Request) string {
	mediaType, _, _ := strings.Cut(req.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}
