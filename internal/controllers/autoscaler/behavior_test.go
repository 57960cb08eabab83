package autoscaler_test

import (
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestDefaultBehavior(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		f.deploy("web", 1, "0m")
		f.queue(500)
		f.autoscale("web", `minReplicas: 1, metrics: [`+byQueue+`]`)
		f.wantCondition("web", "ScalingLimited=True ScaleUpLimit")
		f.wantAmong(f.Events("web"), "SuccessfulRescale: New size: 5; reason: external metric queue(nil) above target")
		f.wantSizes(period, 5, 10, 20, 40, 80, 100)
		f.wantCondition("web", "ScalingLimited=True TooManyReplicas")

		f.queue(0)
		f.wantSizes(5*time.Minute-time.Second, 100, 100)
		f.wantCondition("web", "AbleToScale=True ScaleDownStabilized")
		f.wantSizes(time.Second, 100, 1)
		f.wantCondition("web", "ScalingLimited=True TooFewReplicas")
		f.wantAmong(f.Events("web"), "SuccessfulRescale: New size: 1; reason: All metrics below target")
	})
}

func TestPolicies(t *testing.T) {
	const policies = `stabilizationWindowSeconds: 0,
		policies: [{type: Pods, value: 4, periodSeconds: 60}, {type: Percent, value: 10, periodSeconds: 60}]`
	for name, test := range map[string]struct {
		behavior string
		queue    int
		want     []int32 // from 50, every 30 s
	}{
		"the bolder down":  {`scaleDown: {` + policies + `}`, 1, []int32{45, 45, 40, 40, 36, 36, 32}},
		"the gentler down": {`scaleDown: {selectPolicy: Min, ` + policies + `}`, 1, []int32{46, 46, 42, 42, 38}},
		"never down":       {`scaleDown: {selectPolicy: Disabled, ` + policies + `}`, 1, []int32{50, 50, 50}},
		"the bolder up":    {`scaleUp: {` + policies + `}`, 64, []int32{55, 55, 61, 61, 61}}, // within tolerance of 64
		"the gentler up":   {`scaleUp: {selectPolicy: Min, ` + policies + `}`, 99, []int32{54, 54, 58}},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, withoutPods, func(f fixture) {
				f.deploy("web", 50, "0m")
				f.queue(test.queue)
				f.autoscale("web", `metrics: [`+byQueue+`], behavior: {`+test.behavior+`}`)
				f.wantSizes(2*period, test.want...)
			})
		})
	}
}

func TestBothWindowsHoldThroughASpikeAndARestart(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		f.deploy("web", 5, "0m")
		f.queue(5)
		f.autoscale("web", `metrics: [`+byQueue+`],
			behavior: {scaleUp: {stabilizationWindowSeconds: 60}, scaleDown: {stabilizationWindowSeconds: 60}}`)
		for _, restarts := range []bool{false, true} {
			for _, length := range []int{9, 2} {
				f.queue(length)
				if restarts {
					f.restart()
				}
				f.wantSizes(period, 5, 5, 5, 5)
			}
		}
		f.queue(9)
		f.wantSizes(period, 5, 5, 5, 5)
		f.wantCondition("web", "AbleToScale=True ScaleUpStabilized")
		f.wantSizes(period, 5, 9)
	})
}

const twoPodsAMinute = `metrics: [` + byQueue + `],
	behavior: {scaleUp: {policies: [{type: Pods, value: 2, periodSeconds: 60}]}}`

func TestARestartGivesNoNewAllowance(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		f.deploy("web", 1, "0m")
		f.queue(50)
		f.autoscale("web", twoPodsAMinute)
		f.restart()
		f.wantSizes(period, 3, 3, 3, 3, 5)
	})
}

func TestOnlyAChangeThatWasMadeUsesTheAllowance(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		var refusing atomic.Bool
		refusing.Store(true)
		f.Intercept(func(r faults.Request) (*http.Response, error) {
			if !r.Is("update", "deployments/scale") {
				return r.Send()
			}
			if refusing.Load() {
				return faults.Refuse(apierrors.NewForbidden(appsv1.Resource("deployments"), "web", errors.New("frozen")))
			}
			if response, err := r.Send(); err == nil {
				_ = response.Body.Close()
			}
			return nil, faults.ErrLost
		})
		f.deploy("web", 1, "0m")
		f.queue(50)
		f.autoscale("web", twoPodsAMinute)
		f.wantCondition("web", `AbleToScale=False FailedUpdateScale: the HPA controller was unable to update the target scale: `+
			`deployments.apps "web" is forbidden: frozen`)
		f.wantAmong(f.Events("web"), "FailedRescale: New size: 3; reason: external metric queue(nil) above target; error: ")
		if last := clustertest.Get[autoscaler](f, "web").Status.LastScaleTime; last != nil {
			f.t.Errorf("lastScaleTime is %v, though nothing was scaled", last)
		}
		refusing.Store(false)
		f.Advance(time.Second)
		f.wantCondition("web", "AbleToScale=True SucceededRescale")
		f.wantSizes(period, 3, 3, 3, 3, 5)
	})
}
