//go:build linux

// Bench starts upstream and Setpoint in turn, drives both from outside with the same client, checks that each
// has converged, and prints a table of ratios. docs/performance.md has the method.
//
//	go run ./bench [flags] [PART...]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

type part struct {
	name    string
	measure func(*bench, context.Context) error
}

var parts = []part{
	{"start", (*bench).start}, {"workload", (*bench).rollouts}, {"controllers", (*bench).controllers},
	{"trace", (*bench).trace},
	{"scale", (*bench).scale}, {"growth", (*bench).growth}, {"shapes", (*bench).shapes},
	{"watchers", (*bench).watchers}, {"churn", (*bench).churn},
}

// A bench holds the settings and the results of one run.
type bench struct {
	setpoint, etcd string // the programs
	alone          bool
	runs           int
	churnFor       time.Duration
	profiles       string

	folder string
	table  table
}

func main() {
	b := &bench{}
	flag.StringVar(&b.setpoint, "setpoint", "", "Setpoint's `program` (default: built from this clone)")
	flag.StringVar(&b.etcd, "etcd", "", "etcd's `program` (default: built from its Go module)")
	flag.BoolVar(&b.alone, "alone", false, "leave upstream out")
	flag.IntVar(&b.runs, "runs", 3,
		"how often to repeat start, workload and watchers, and trace 7 times as often; the table has the medians")
	flag.DurationVar(&b.churnFor, "churn", 80*time.Minute, "how long the churn lasts")
	flag.StringVar(&b.profiles, "profiles", "", "`folder` for profiles of Setpoint")
	chart := flag.String("chart", "", "`file` for an SVG chart of the ratios")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx, flag.Args())
	fmt.Print(b.table.markdown())
	if err == nil && *chart != "" {
		err = os.WriteFile(*chart, []byte(b.table.chart()), 0o644)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, names []string) (err error) {
	var all []string
	for _, p := range parts {
		all = append(all, p.name)
	}
	if len(names) == 0 {
		names = all[:len(all)-1] // churn takes more than an hour
	}
	for _, name := range names {
		if !slices.Contains(all, name) {
			return fmt.Errorf("there is no part named %q: choose from %s", name, strings.Join(all, ", "))
		}
	}
	if _, err := os.Stat(referenceCluster); err != nil || b.runs < 1 {
		return errors.New("run it from the top of the clone, with at least one run")
	}
	if b.folder, err = os.MkdirTemp("", "setpoint-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.folder)) }()
	if err := b.build(ctx); err != nil {
		return err
	}
	for _, p := range parts {
		if slices.Contains(names, p.name) {
			slog.Info("Measuring", "part", p.name)
			if err := p.measure(b, ctx); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
		}
	}
	return nil
}

func (b *bench) build(ctx context.Context) error {
	build := func(program *string, name, module, pkg string) error {
		if *program != "" {
			return nil
		}
		*program = filepath.Join(b.folder, name)
		slog.Info("Building", "program", name)
		cmd := exec.CommandContext(ctx, "go", "-C", module, "build", "-o", *program, pkg)
		cmd.Stderr = os.Stderr
		return cmd.Run()
	}
	if err := build(&b.setpoint, "setpoint", ".", "./cmd/setpoint"); err != nil || b.alone {
		return err
	}
	return build(&b.etcd, "etcd", "bench/etcd", "go.etcd.io/etcd/server/v3")
}

// sleep waits for d, unless the run is interrupted.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
