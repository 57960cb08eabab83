//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"
)

// churn rolls one of 100 Deployments each second, and records the peak memory and data size in each eighth of the
// time. Events are kept for an hour, so neither can level off sooner.
func (b *bench) churn(ctx context.Context) error {
	return b.with(ctx, b.up(workloadNodes), func(ctx context.Context, p *controlPlane) error {
		w := workload{controlPlane: p, namespace: "churn", deployments: 100, replicas: 10}
		if err := p.createNamespace(ctx, w.namespace); err != nil {
			return err
		}
		if _, err := w.create(ctx); err != nil {
			return err
		}
		const parts = 8
		ticks, began, rolls := time.Tick(time.Second), time.Now(), 0
		for part := 1; part <= parts; part++ {
			var memory, data float64
			until := b.churnFor * time.Duration(part) / parts
			for ; time.Since(began) < until; rolls++ {
				if err := w.setImage(ctx, rolls%w.deployments, 2+rolls/w.deployments); err != nil {
					return err
				}
				<-ticks
				memory, data = max(memory, p.total(process.resident)), max(data, sizeOf(filepath.Join(p.folder, "data")))
			}
			slog.Info("Churning", "for", until, "memoryMiB", int(memory), "dataMiB", int(data))
			b.table.addFigure(fmt.Sprint("memory up to ", until), mebibytes, memory)
			b.table.addFigure(fmt.Sprint("data up to ", until), mebibytes, data)
		}
		last := 3 + rolls/w.deployments
		if _, err := w.roll(ctx, last); err != nil {
			return err
		}
		return w.check(ctx, w.pods(), last)
	})
}

// sizeOf returns the size of a folder's files, in MiB.
func sizeOf(folder string) (size float64) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += float64(info.Size()) / (1 << 20)
		}
	}
	return size
}
