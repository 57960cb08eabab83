//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const watcherCount, writesPerObject = 1000, 3

// watchers times the same updates of 1,000 ConfigMaps three ways: unwatched, with one watcher for each, and with
// 1,000 watchers that each see all of them.
func (b *bench) watchers(ctx context.Context) error {
	return b.with(ctx, b.up(0), func(ctx context.Context, p *controlPlane) error {
		if err := p.createNamespace(ctx, "watched"); err != nil {
			return err
		}
		maps, objects := p.CoreV1().ConfigMaps("watched"), make([]*corev1.ConfigMap, watcherCount)
		err := inParallel(ctx, len(objects), func(ctx context.Context, i int) (err error) {
			objects[i], err = maps.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: nameOf(i), Labels: map[string]string{"app": nameOf(i)}},
			}, metav1.CreateOptions{})
			return err
		})
		write := func() error {
			return inParallel(ctx, len(objects), func(ctx context.Context, i int) (err error) {
				for n := 0; n < writesPerObject && err == nil; n++ {
					objects[i].Data = map[string]string{"after": objects[i].ResourceVersion}
					objects[i], err = maps.Update(ctx, objects[i], metav1.UpdateOptions{})
				}
				return err
			})
		}
		groups := []watcherGroup{
			{0, 0, nil},
			{watcherCount, writesPerObject, func(i int) string { return "app=" + nameOf(i) }},
			{watcherCount, writesPerObject * len(objects), func(int) string { return "" }},
		}
		defer b.profile(ctx, p, "watchers", 10*time.Second)()
		samples := make([][]float64, len(groups))
		for round := 0; round < b.runs*len(groups) && err == nil; round++ {
			var took time.Duration
			i := round % len(groups)
			took, err = groups[i].timeWrites(ctx, p, write)
			samples[i] = append(samples[i], took.Seconds())
		}
		if err != nil {
			return err
		}
		unwatched := median(samples[0])
		b.table.addFigure("3,000 updates, unwatched", seconds, unwatched)
		b.table.addRelative("with 1,000 watchers, each of its own label", seconds, median(samples[1]), unwatched)
		b.table.addRelative("with 1,000 watchers, each of all 3,000 updates", seconds, median(samples[2]), unwatched)
		return nil
	})
}

// A watcherGroup is a number of watchers, each of which must receive the given number of events.
type watcherGroup struct {
	size, events int
	selector     func(i int) string
}

// timeWrites times only the writes. The watchers count their events without decoding them, because they share the
// machine.
func (a watcherGroup) timeWrites(ctx context.Context, p *controlPlane, write func() error) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	from, err := p.revision(ctx)
	if err != nil {
		return 0, err
	}
	watching, err := p.newClient()
	if err != nil {
		return 0, err
	}
	var watchers errgroup.Group
	for i := range a.size {
		stream, err := watching.CoreV1().RESTClient().Get().Namespace("watched").Resource("configmaps").
			Param("watch", "true").Param("resourceVersion", from).Param("labelSelector", a.selector(i)).Stream(ctx)
		if err != nil {
			return 0, err
		}
		watchers.Go(func() error {
			defer stream.Close()
			frames := bufio.NewReader(stream)
			for seen := range a.events {
				length, err := frames.Peek(4)
				if err == nil {
					_, err = frames.Discard(4 + int(binary.BigEndian.Uint32(length)))
				}
				if err != nil {
					return fmt.Errorf("a watch ended after %d of %d events: %w", seen, a.events, err)
				}
			}
			return nil
		})
	}
	began := time.Now()
	if err := write(); err != nil {
		return 0, err
	}
	took := time.Since(began)
	return took, watchers.Wait()
}
