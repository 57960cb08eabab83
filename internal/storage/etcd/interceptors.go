package etcd

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// The interceptors run inside those of etcd's client, and keep it from waiting and retrying where it must not.

// failFast does not wait for a member that cannot be reached, and tells a request that never left from one that did.
func failFast(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
	invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	var to peer.Peer
	err := invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false), grpc.Peer(&to))...)
	switch code := status.Code(err); {
	case err == nil:
		return nil
	case to.Addr == nil && ctx.Err() != nil:
		return &unsentError{context.Cause(ctx)}
	case to.Addr == nil:
		return &unsentError{errors.New(status.Convert(err).Message())}
	case ctx.Err() == nil && (code == codes.Canceled || code == codes.DeadlineExceeded):
		// After these codes the client repeats even a write, which may have been made.
		return status.Error(codes.Unavailable, status.Convert(err).Message())
	}
	return err
}

// neverResume makes every failure of a watch final. The client would resume it at the same revision, though etcd may
// have been restored in between, and then has other changes under that number.
func neverResume(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, append(options, grpc.WaitForReady(false))...)
	if err != nil {
		return nil, aborted(err)
	}
	return abortingStream{stream}, nil
}

type abortingStream struct{ grpc.ClientStream }

func (s abortingStream) RecvMsg(message any) error { return aborted(s.ClientStream.RecvMsg(message)) }

func aborted(err error) error {
	if err == nil {
		return nil
	}
	return status.Error(codes.Aborted, status.Convert(err).Message())
}
