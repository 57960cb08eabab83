package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/setpoint/setpoint/internal/cluster"
)

// untilSignalled returns a context that Ctrl-C and SIGTERM end. A second signal kills at once.
func untilSignalled(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, restoreSignals := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals)
	return ctx, restoreSignals
}

// serve runs a cluster until the context ends. It calls ready with the server's URL.
func serve(ctx context.Context, opts cluster.Options, logging logFlags, ready func(server string)) error {
	log, started, err := logging.open()
	if err != nil {
		return err
	}
	opts.Log = log
	running, err := cluster.Start(ctx, opts)
	if err != nil {
		if ctx.Err() != nil { // stopped while starting, which is no failure
			return nil
		}
		return err
	}
	started()
	ready(running.Config().Host)
	<-ctx.Done()
	return running.Close()
}
