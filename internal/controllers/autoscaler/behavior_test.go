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
	run(t, withoutPods, func(w world) {
		w.deploy("web", 1, "0m")
		w.queue(500)
		w.autoscale("web", `minReplicas: 1, metrics: [`+byQueue+`]`)
		w.wantCondition("web", "ScalingLimited=True ScaleUpLimit")
		w.wantAmong(w.Events("web"), "SuccessfulRescale: New size: 5; reason: external metric queue(nil) above target")
		w.wantSizes(period, 5, 10, 20, 40, 80, 100)
		w.wantCondition("web", "ScalingLimited=True TooManyReplicas")

		w.queue(0)
		w.wantSizes(5*time.Minute-time.Second, 100, 100)
		w.wantCondition("web", "AbleToScale=True ScaleDownStabilized")
		w.wantSizes(time.Second, 100, 1)
		w.wantCondition("web", "ScalingLimited=True TooFewReplicas")
		w.wantAmong(w.Events("web"), "SuccessfulRescale: New size: 1; reason: All metrics below target")
	})
}

func TestPolicies(t *testing.T) {
	const policies = `stabilizationWindowSeconds: 0, policies: [{type: Pods, value: 4, periodSeconds: 60}, {type: Percent, value: 10, periodSeconds: 60}]`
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
			run(t, withoutPods, func(w world) {
				w.deploy("web", 50, "0m")
				w.queue(test.queue)
				w.autoscale("web", `metrics: [`+byQueue+`], behavior: {`+test.behavior+`}`)
				w.wantSizes(2*period, test.want...)
			})
		})
	}
}

func TestBothWindowsHoldThroughASpikeAndARestart(t *testing.T) {
	run(t, withoutPods, func(w world) {
		w.deploy("web", 5, "0m")
		w.queue(5)
		w.autoscale("web", `metrics: [`+byQueue+`], behavior: {scaleUp: {stabilizationWindowSeconds: 60}, scaleDown: {stabilizationWindowSeconds: 60}}`)
		for _, restarts := range []bool{false, true} {
			for _, length := range []int{9, 2} {
				if w.queue(length); restarts {
					w.restart()
				}
				w.wantSizes(period, 5, 5, 5, 5)
			}
		}
		w.queue(9)
		w.wantSizes(period, 5, 5, 5, 5)
		w.wantCondition("web", "AbleToScale=True ScaleUpStabilized")
		w.wantSizes(period, 5, 9)
	})
}

const twoPodsAMinute = `metrics: [` + byQueue + `], behavior: {scaleUp: {policies: [{type: Pods, value: 2, periodSeconds: 60}]}}`

func TestARestartGivesNoNewAllowance(t *testing.T) {
	run(t, withoutPods, func(w world) {
		w.deploy("web", 1, "0m")
		w.queue(50)
		w.autoscale("web", twoPodsAMinute)
		w.restart()
		w.wantSizes(period, 3, 3, 3, 3, 5)
	})
}

func TestOnlyAChangeThatWasMadeUsesTheAllowance(t *testing.T) {
	run(t, withoutPods, func(w world) {
		var refusing atomic.Bool
		refusing.Store(true)
		w.Intercept(func(r faults.Request) (*http.Response, error) {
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
		w.deploy("web", 1, "0m")
		w.queue(50)
		w.autoscale("web", twoPodsAMinute)
		w.wantCondition("web", `AbleToScale=False FailedUpdateScale: the HPA controller was unable to update the target scale: deployments.apps "web" is forbidden: frozen`)
		w.wantAmong(w.Events("web"), "FailedRescale: New size: 3; reason: external metric queue(nil) above target; error: ")
		if last := clustertest.Get[autoscaler](w, "web").Status.LastScaleTime; last != nil {
			w.t.Errorf("lastScaleTime is %v, though nothing was scaled", last)
		}
		refusing.Store(false)
		w.Advance(time.Second)
		w.wantCondition("web", "AbleToScale=True SucceededRescale")
		w.wantSizes(period, 3, 3, 3, 3, 5)
	})
}
