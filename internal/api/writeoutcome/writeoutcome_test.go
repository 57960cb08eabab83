package writeoutcome

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestOnlyAnAnswerCanProveThatNothingWasStored(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	for err, want := range map[error]bool{
		nil:                                false,
		io.ErrUnexpectedEOF:                true,
		context.DeadlineExceeded:           true,
		apierrors.NewTimeoutError("", 0):   true,
		apierrors.NewInternalError(io.EOF): true,
		apierrors.NewGenericServerResponse(http.StatusRequestTimeout, "POST", pods, "a", "", 0, true): true,
		apierrors.NewInternalError(errors.New(`failed calling webhook "a": EOF`)):                     false,
		apierrors.NewTooManyRequests("", 1):                                                           false,
		fmt.Errorf("wrapped: %w", apierrors.NewAlreadyExists(pods, "a")):                              false,
	} {
		if got := IsUnknown(err); got != want {
			t.Errorf("IsUnknown(%v) is %t, want %t", err, got, want)
		}
	}
}
