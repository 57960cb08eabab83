//go:build linux

package main

import (
	"context"
	"fmt"
)

// trace runs the workload with and without --trace. The difference is smaller than the machine's drift, so it
// compares many pairs of consecutive runs, in both orders.
func (b *bench) trace(ctx context.Context) error {
	var slower, costlier, larger []float64
	for pair := range 7 * b.runs {
		took, cpu, peak := map[bool]float64{}, map[bool]float64{}, map[bool]float64{}
		for _, on := range []bool{pair%2 == 0, pair%2 == 1} {
			err := b.with(ctx, b.up(workloadNodes, fmt.Sprint("--trace=", on)),
				func(ctx context.Context, p *controlPlane) error {
					t, err := runWorkload(ctx, p)
					took[on], cpu[on], peak[on] = t.create+t.roll+t.collect, p.total(process.cpu), p.total(process.peak)
					return err
				})
			if err != nil {
				return err
			}
		}
		slower, costlier, larger = append(slower, took[true]/took[false]-1), append(costlier, cpu[true]/cpu[false]-1),
			append(larger, peak[true]-peak[false])
	}
	percent := func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
	b.table.addFigure("the trace: more time", percent, median(slower))
	b.table.addFigure("the trace: more CPU", percent, median(costlier))
	b.table.addFigure("the trace: more memory at the peak", mebibytes, median(larger))
	return nil
}
