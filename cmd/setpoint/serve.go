package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/base/gctuning"
	"github.com/setpoint/setpoint/internal/node/cri"
	"github.com/setpoint/setpoint/internal/node/join"
)

// untilSignalled returns a context that Ctrl-C and SIGTERM end. A second signal kills at once.
func untilSignalled(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, restoreSignals := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals)
	return ctx, restoreSignals
}

// serve runs a cluster until the context ends, optionally with this machine as a node.
func serve(ctx context.Context, opts cluster.Options, node *nodeFlags, logging logFlags, ready func(*cluster.Cluster)) error {
	log, started, err := logging.open()
	if err != nil {
		return err
	}
	var agent *cri.Agent
	// The node is prepared first, so that nothing is changed on a machine that cannot be one.
	if node != nil {
		started() // Preparing the node may log warnings.
		if agent, err = node.prepare(ctx, log); err != nil {
			return err
		}
		defer agent.Close()
		opts.LocalNode.CheckAuthority = agent.CheckAuthority
	}
	opts.Log = log
	gctuning.AddProcessor()
	running, err := cluster.Start(ctx, opts)
	if err != nil {
		if ctx.Err() != nil { // A signal during the start is not a failure.
			return nil
		}
		return err
	}
	started()
	// The start leaves much garbage, which an idle process would not return to the system for a long time.
	defer time.AfterFunc(time.Second, debug.FreeOSMemory).Stop()
	if agent == nil {
		ready(running)
		<-ctx.Done()
		return running.Close()
	}
	config, err := running.NodeConfig(agent.Name())
	if err == nil {
		err = join.AllowRouting(ctx, running.Config())
	}
	if err == nil {
		err = agent.Run(ctx, config, func() {
			if err := running.RememberLocalNode(opts.LocalNode.Flags); err != nil {
				log.Error("Cannot remember --runtime cri, so give it again at the next start", "err", err)
			}
			ready(running)
		})
	}
	return errors.Join(err, running.Close())
}
