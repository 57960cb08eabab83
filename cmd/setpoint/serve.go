package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/setpoint/setpoint/internal/cluster"
	"github.com/setpoint/setpoint/internal/pacing"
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
	pacing.SpareProcessor()
	running, err := cluster.Start(ctx, opts)
	if err != nil {
		if ctx.Err() != nil { // stopped while starting, which is no failure
			return nil
		}
		return err
	}
	started()
	ready(running.Config().Host)
	defer time.AfterFunc(time.Second, debug.FreeOSMemory).Stop() // the start has left much behind
	<-ctx.Done()
	return running.Close()
}
