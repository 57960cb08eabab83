package etcd

import (
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	errSilent = errors.New("it does not answer")
	errClosed = errors.New("the client is closed")
)

// A memberError names the member that failed.
type memberError struct {
	url   string
	cause error
}

func (e *memberError) Error() string { return "etcd at " + e.url + ": " + rpctypes.ErrorDesc(e.cause) }

func (e *memberError) Unwrap() error { return e.cause }

// An unsentError is the failure of a request that has not reached the member.
type unsentError struct{ cause error }

func (e *unsentError) Error() string { return rpctypes.ErrorDesc(e.cause) }

func (e *unsentError) Unwrap() error { return e.cause }

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// isAboutRequest reports whether every member would give the same answer. Any other error is taken for the
// member's own, since their codes differ between releases: a learner says Unavailable in 3.4, and
// FailedPrecondition in 3.6.
func isAboutRequest(err error) bool {
	return isTooLarge(err) || isAny(err, errClosed,
		rpctypes.ErrCompacted, rpctypes.ErrFutureRev, rpctypes.ErrNoSpace, rpctypes.ErrLeaseNotFound,
		rpctypes.ErrTooManyOps, rpctypes.ErrDuplicateKey,
		rpctypes.ErrAuthFailed, rpctypes.ErrUserEmpty, rpctypes.ErrPermissionDenied)
}

// isTooLarge also knows gRPC's refusal, which comes first for a request far over the limit. etcd's own errors
// with that code are no gRPC statuses any more when its client returns them.
func isTooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrRequestTooLarge) || status.Code(err) == codes.ResourceExhausted
}

// wasNotProposed reports whether a write certainly never got into etcd's log, for a reason that another member, or
// the same one in a moment, may not have.
func wasNotProposed(err error) bool {
	var unsent *unsentError
	return errors.As(err, &unsent) && !isAboutRequest(err) || isAny(err,
		rpctypes.ErrNoLeader, rpctypes.ErrNotCapable, rpctypes.Error(rpctypes.ErrGRPCNotSupportedForLearner),
		rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision)
}
