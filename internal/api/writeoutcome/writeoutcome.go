// Package writeoutcome decides whether the API server may have stored a write that failed. Whoever must not repeat
// or contradict such a write goes by this one rule: the controller runtime, leader election and the scheduler.
package writeoutcome

import (
	"bytes"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// IsUnknown reports whether a write that returned err may have been stored all the same, or may yet be. It is false
// for a success, and for an answer that proves that nothing was stored.
func IsUnknown(err error) bool {
	var answer apierrors.APIStatus
	if errors.As(err, &answer) {
		status := answer.Status()
		return IsUnknownResponse(int(status.Code), []byte(status.Message))
	}
	return err != nil
}

// IsUnknownResponse is IsUnknown for an HTTP response that has not been decoded.
//
// A time-out or a server error leaves the outcome open, with one exception. An admission webhook is called before
// storage, so a failed call proves that nothing was stored. It is worth knowing, because it can go on for hours.
func IsUnknownResponse(code int, body []byte) bool {
	if code >= http.StatusInternalServerError {
		return !bytes.Contains(body, []byte("failed calling webhook"))
	}
	return code == http.StatusRequestTimeout
}
