package cluster

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apiserver/pkg/authentication/user"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/apiserver/tracerecorder"
)

// raiseAlarms turns the fights and write loops that the recorder finds into Events and a metric.
func (c *Cluster) raiseAlarms(recorder *tracerecorder.Recorder, metrics prometheus.Registerer) error {
	config := c.InProcess(user.APIServerUser, user.SystemPrivilegedGroup)
	config.UserAgent = trace.Component
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	raised := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "setpoint_write_alarms_total", Help: "Times that two writers were seen to fight over a field, or one to loop.",
	}, []string{"reason", "resource"})
	if metrics != nil {
		metrics.MustRegister(raised)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		recorder.Watch(ctx, func(alarm tracerecorder.Alarm) {
			raised.WithLabelValues(alarm.Reason, alarm.Resource.String()).Inc()
			if err := alarm.Publish(ctx, client); err != nil && ctx.Err() == nil {
				c.log.Warn("Cannot write the event of an alarm", "alarm", alarm.Message, "err", err)
			}
		})
	})
	c.onClose(func() { cancel(); watching.Wait() })
	return nil
}
