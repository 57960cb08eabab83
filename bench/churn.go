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

// churn rolls one of 100 Deployments each second, and notes the highest memory and size of the data in each
// eighth of the time. Events last an hour, so nothing can level off sooner.
func (b *bench) churn(ctx context.Context) error {
	return b.with(ctx, b.up(workloadNodes), func(ctx context.Context, p *plane) error {
		f := fleet{plane: p, namespace: "churn", deployments: 100, replicas: 10}
		if err := p.openNamespace(ctx, f.namespace); err != nil {
			return err
		}
		if _, err := f.create(ctx); err != nil {
			return err
		}
		const parts = 8
		ticks, began, rolls := time.Tick(time.Second), time.Now(), 0
		for part := 1; part <= parts; part++ {
			var memory, data float64
			until := b.churnFor * time.Duration(part) / parts
			for ; time.Since(began) < until; rolls++ {
				if err := f.setImage(ctx, rolls%f.deployments, 2+rolls/f.deployments); err != nil {
					return err
				}
				<-ticks
				memory, data = max(memory, p.total(process.resident)), max(data, sizeOf(filepath.Join(p.folder, "data")))
			}
			slog.Info("Churning", "for", until, "memoryMiB", int(memory), "dataMiB", int(data))
			b.table.fact(fmt.Sprint("memory up to ", until), mebibytes, memory)
			b.table.fact(fmt.Sprint("data up to ", until), mebibytes, data)
		}
		last := 3 + rolls/f.deployments
		if _, err := f.roll(ctx, last); err != nil {
			return err
		}
		return f.check(ctx, f.pods(), last)
	})
}

// sizeOf a folder's files, in MiB.
func sizeOf(folder string) (size float64) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += float64(info.Size()) / (1 << 20)
		}
	}
	return size
}
