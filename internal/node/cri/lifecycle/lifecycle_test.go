package lifecycle_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
)

const (
	one      = "containers: [{name: a, image: i}]"
	begin    = "mount, create sandbox, "
	released = "stop sandbox sandbox0, unmount"
)

// running returns a machine that has started the Pod, with its list of steps cleared.
func running(t *testing.T, spec string) *machine {
	m := newMachine(t, spec)
	m.settle()
	m.taken = nil
	return m
}

func TestContainersStartInOrderAndSidecarsStopLast(t *testing.T) {
	m := newMachine(t, `restartPolicy: Never, containers: [{name: a}, {name: b}], initContainers: [
	  {name: s, restartPolicy: Always, startupProbe: {}}, {name: i}, {name: t, restartPolicy: Always, lifecycle: {preStop: {}}}]`)
	m.expect(begin+"start s",
		"Pending, s0 unready, i0 PodInitializing, t0 PodInitializing, a0 PodInitializing, b0 PodInitializing")
	m.SetHealth("s0", lifecycle.Health{Started: true})
	m.expect("start i", "Pending, s0 ready, i0 unready, t0 PodInitializing, a0 PodInitializing, b0 PodInitializing")
	m.exit("i0", 0)
	m.expect("start t, start a, start b", "Running, s0 ready, i0 exit 0, t0 ready, a0 ready, b0 ready")
	m.exit("a0", 0)
	m.exit("b0", 0)
	m.expect("call preStop t0, stop t0 within 30s, stop s0 within 30s, "+released,
		"Succeeded, s0 exit 0, i0 exit 0, t0 exit 0, a0 exit 0, b0 exit 0")
}

func TestAFailedInitContainerIsRetriedOrFailsThePod(t *testing.T) {
	for policy, want := range map[string][2]string{
		"Always": {"start i", "Pending, i1 unready, a0 PodInitializing"},
		"Never":  {released, "Failed, i0 exit 1, a0 PodInitializing"},
	} {
		m := running(t, "restartPolicy: "+policy+", initContainers: [{name: i}], "+one)
		m.exit("i0", 1)
		m.expect(want[0], want[1])
	}
}

func TestAContainersOwnRestartPolicyAndRules(t *testing.T) {
	rule := func(operator, codes string) string {
		return "restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: " + operator +
			", values: [" + codes + "]}}]"
	}
	regular := func(fields string) string { return "containers: [{name: a, " + fields + "}]" }
	initial := func(fields string) string {
		return "initContainers: [{name: a, " + fields + "}], containers: [{name: b}]"
	}
	const rebuilt = "mount, stop sandbox sandbox0, create sandbox, start a"
	for _, test := range []struct {
		policy, spec  string
		code          int32
		reboot        bool
		steps, status string
	}{
		{"Never", regular(rule("In", "42")), 42, false, "start a", "Running, a1 ready"},
		{"Never", regular(rule("In", "42")), 1, false, released, "Failed, a0 exit 1"},
		{"Never", regular(rule("In", "0")), 0, false, "start a", "Running, a1 ready"},
		{"Always", regular(rule("NotIn", "0")), 1, false, "start a", "Running, a1 ready"},
		{"Always", regular(rule("NotIn", "0")), 0, false, released, "Succeeded, a0 exit 0"},
		{"Never", regular("restartPolicy: OnFailure"), 1, false, "start a", "Running, a1 ready"},
		{"Never", regular("restartPolicy: Always"), 0, false, "start a", "Running, a1 ready"},
		{"Always", "containers: [{name: a, restartPolicy: Never}, {name: b}]", 1, false, "", "Running, a0 exit 1, b0 ready"},
		{"Always", initial("restartPolicy: Never"), 1, false, released, "Failed, a0 exit 1, b0 PodInitializing"},
		{"Never", initial(rule("In", "42")), 42, false, "start a", "Pending, a1 unready, b0 PodInitializing"},
		{"Never", initial(rule("NotIn", "1")), 0, false, "start b", "Running, a0 exit 0, b0 ready"},
		{"Never", regular("restartPolicy: OnFailure"), 255, true, rebuilt, "Running, a1 ready"},
		{"Never", regular(rule("In", "255")), 255, true, rebuilt, "Running, a1 ready"},
		{"Never", regular(rule("In", "137")), 255, true, released, "Failed, a0 exit 255"},
	} {
		t.Run(fmt.Sprint(test.policy, " ", test.spec, " ", test.code), func(t *testing.T) {
			m := running(t, "restartPolicy: "+test.policy+", "+test.spec)
			m.exit("a0", test.code)
			if test.reboot {
				m.breakSandbox("sandbox0")
				m.restartAgent()
			}
			m.expect(test.steps, test.status)
		})
	}
}

func TestCrashLoopBackOffSurvivesAnAgentRestartAndResets(t *testing.T) {
	m := running(t, one)
	var delays []time.Duration
	for range 8 {
		crashed := m.Instances[0]
		m.exit(crashed.ID, 1)
		m.restartAgent()
		exitedAt := m.Now
		for m.settle(); m.Instances[0].ID == crashed.ID; m.settle() {
			m.Now = m.plan.WakeAt
		}
		delays = append(delays, m.Now.Sub(exitedAt)/time.Second)
	}
	if want := []time.Duration{0, 10, 20, 40, 80, 160, 300, 300}; !slices.Equal(delays, want) || len(m.Instances) != 2 {
		t.Errorf("it waited %d seconds and keeps %d runs, want %d and 2", delays, len(m.Instances), want)
	}
	m.wait(10 * time.Minute)
	m.exit("a8", 1)
	m.taken = nil
	m.expect("25m10s start a, 25m10s remove a7", "Running, a9 ready")
}

func TestAPullBacksOffWithoutHoldingUpOthersUntilTheImageChanges(t *testing.T) {
	m := newMachine(t, "containers: [{name: a, image: bad}, {name: b, image: i}]")
	m.outcome = func(step lifecycle.Step) error {
		if step.Image == "bad" {
			return lifecycle.WaitingError{Reason: "ErrImagePull", Err: errors.New("not found")}
		}
		return nil
	}
	m.expect(begin+"start a, start b", "Pending, a0 ErrImagePull, b0 ready")
	m.wait(80 * time.Second)
	m.expect("10s start a, 30s start a, 1m10s start a", "Pending, a0 ImagePullBackOff, b0 ready")
	m.pod.Spec.Containers[0].Image = "good"
	m.expect("1m20s start a", "Running, a0 ready, b0 ready")
}

func TestWhatStopsAContainerAndWhetherItRestarts(t *testing.T) {
	failProbe := func(m *machine) {
		m.SetHealth("a0", lifecycle.Health{KillReason: "liveness", GracePeriodSeconds: new(int64(5))})
	}
	limit := func(name corev1.ResourceName) func(*machine) {
		return func(m *machine) {
			m.pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{name: resource.MustParse("1")}
		}
	}
	for name, test := range map[string]struct {
		policy        string
		cause         func(*machine)
		steps, status string
	}{
		"a probe, though it exits with 0":   {"OnFailure", failProbe, "stop a0 within 5s, start a", "Running, a1 ready"},
		"a probe, with restartPolicy Never": {"Never", failProbe, "stop a0 within 5s, " + released, "Succeeded, a0 exit 0"},
		"a new image": {
			"Never", func(m *machine) { m.pod.Spec.Containers[0].Image = "j" },
			"stop a0 within 30s, start a", "Running, a1 ready",
		},
		"a resize in place":       {"Always", limit("cpu"), "resize a0", "Running, a0 ready"},
		"a resize with a restart": {"Always", limit("memory"), "stop a0 within 30s, start a", "Running, a1 ready"},
		"its sandbox": {"Always", func(m *machine) { m.breakSandbox("sandbox0") },
			"stop a0 within 30s, stop sandbox sandbox0, create sandbox, start a", "Running, a1 ready"},
		"a new range of addresses": {"Always", func(m *machine) { m.PodCIDR = netip.MustParsePrefix("10.0.1.0/24") },
			"stop a0 within 30s, stop sandbox sandbox0, create sandbox, start a", "Running, a1 ready"},
		"not a higher count in the status": {
			"Always", func(m *machine) { m.pod.Status.ContainerStatuses[0].RestartCount = 5 }, "", "Running, a0 ready",
		},
		"a reboot, for good": {
			"Never", func(m *machine) { m.exit("a0", 255); m.breakSandbox("sandbox0"); m.restartAgent() }, released,
			"Failed, a0 exit 255",
		},
		"a wiped runtime": {
			"Always", func(m *machine) { m.Instances, m.Sandboxes = nil, nil }, "create sandbox, start a",
			"Running, a1 ready",
		},
		"a wiped runtime, for good": {
			"Never", func(m *machine) { m.Instances, m.Sandboxes = nil, nil }, "unmount", "Failed, a0 ContainerStatusUnknown",
		},
		"a phase that another has set": {
			"Always", func(m *machine) { m.pod.Status.Phase = corev1.PodFailed }, "stop a0 within 30s, " + released,
			"Failed, a0 exit 0",
		},
		"its deadline": {"Always", func(m *machine) { m.pod.Spec.ActiveDeadlineSeconds = new(int64(60)); m.wait(time.Hour) },
			"1m0s stop a0 within 30s, 1m0s stop sandbox sandbox0, 1m0s unmount", "Failed DeadlineExceeded, a0 exit 0"},
	} {
		t.Run(name, func(t *testing.T) {
			m := running(t, "restartPolicy: "+test.policy+
				", containers: [{name: a, image: i, resizePolicy: [{resourceName: memory, restartPolicy: "+
				"RestartContainer}]}]")
			test.cause(m)
			m.expect(test.steps, test.status)
		})
	}
}

func TestALostContainerFinishesWhenItsLossIsNoticed(t *testing.T) {
	for _, policy := range []string{"Always", "Never"} {
		m := running(t, "restartPolicy: "+policy+", "+one)
		m.wait(time.Hour)
		missed, stale := m.Now, m.pod.Status
		m.Instances, m.Sandboxes = nil, nil
		m.sync()
		m.Now, m.pod.Status = m.Now.Add(time.Minute), stale // the API server did not take the status
		m.settle()
		m.restartAgent()
		m.wait(time.Hour)
		status := m.pod.Status.ContainerStatuses[0]
		exit := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if exit == nil || !exit.StartedAt.Time.Equal(m.began) || !exit.FinishedAt.Time.Equal(missed) {
			t.Errorf("%s: got %v, want a run from %v to %v", policy, exit, m.began, missed)
		}
	}
}

func TestAnAgentAdoptsAContainerWithItsReadiness(t *testing.T) {
	m := running(t, "containers: [{name: a, startupProbe: {}, readinessProbe: {}}]")
	m.SetHealth("a0", lifecycle.Health{Started: true, Ready: true})
	m.settle()
	m.restartAgent()
	m.expect("mount", "Running, a0 ready")
}

func TestAnInterruptedStartIsRepeated(t *testing.T) {
	m := running(t, "restartPolicy: Never, "+one)
	m.Instances[0].State, m.pod.Status = lifecycle.Created, corev1.PodStatus{}
	m.restartAgent()
	m.expect("mount, remove a0, start a", "Running, a0 ready")
}

func TestTheGracePeriodIncludesPreStopAndOnlyShrinks(t *testing.T) {
	m := running(t, "containers: [{name: a, lifecycle: {preStop: {}}}]")
	m.holds = func(step lifecycle.Step) bool { return step.Action == lifecycle.PreStop }
	m.MarkDeleted(m.Now, time.Hour)
	m.expect("call preStop a0", "Running, a0 ready")
	m.MarkDeleted(m.Now, time.Minute)
	m.MarkDeleted(m.Now, 2*time.Minute)
	m.wait(time.Hour)
	m.expect("1m0s stop a0 within 0s, 1m0s stop sandbox sandbox0, 1m0s unmount", "Succeeded, a0 exit 0")
}

func TestAContainerThatIsBeingKilledIsUnreadyAndKeepsItsVolumesCurrent(t *testing.T) {
	m := running(t, one)
	m.holds = func(step lifecycle.Step) bool { return step.Action == lifecycle.Stop }
	m.SetHealth("a0", lifecycle.Health{Ready: true, KillReason: "liveness"})
	m.expect("stop a0 within 30s", "Running, a0 unready")
	m.MarkDeleted(m.Now, time.Hour)
	m.SourcesChanged(m.Now)
	m.expect("mount", "Running, a0 unready")
}

func TestAnOrphanIsRemovedWithoutItsSpec(t *testing.T) {
	m := running(t, one)
	m.restartAgent()
	m.pod, m.Gone = &corev1.Pod{}, true
	m.MarkDeleted(m.Now, 2*time.Second)
	m.expect("stop a0 within 2s, "+released+", remove sandbox sandbox0, erase", "Succeeded")
	if !m.plan.CleanedUp {
		t.Error("the worker would stay")
	}
}

// Steps fail, hang and are lost, and containers and sandboxes die. The model checks that no container ever runs twice
// at once. Once the faults stop all containers must run, and a deletion must leave nothing.
func TestAPodConvergesAndIsCleanedUpUnderRandomFaults(t *testing.T) {
	for seed := range uint64(80) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := newMachine(t, "initContainers: [{name: s, restartPolicy: Always}, {name: i}], containers: [{name: a, "+
			"lifecycle: {preStop: {}}}, {name: b}]")
		live := func(faulty bool, syncs int) {
			m.holds = func(lifecycle.Step) bool { return faulty && random.IntN(3) == 0 }
			m.outcome = func(lifecycle.Step) error {
				return map[bool]error{true: errors.New("no")}[faulty && random.IntN(5) == 0]
			}
			for range syncs {
				m.sync()
				m.Now = m.Now.Add(20 * time.Second)
				for _, instance := range m.Instances {
					if unlucky := faulty && random.IntN(10) == 0; unlucky || instance.Container == "i" {
						m.exit(instance.ID, map[bool]int32{true: 1}[unlucky])
					}
				}
				if luck := random.IntN(20); faulty && luck == 0 && !m.Gone {
					m.restartAgent()
				} else if faulty && luck == 1 && len(m.Sandboxes) > 0 {
					m.breakSandbox(m.Sandboxes[0].ID)
				}
			}
		}
		live(true, 60)
		live(false, 80)
		if status := m.pod.Status; status.Phase != corev1.PodRunning || len(m.plan.Steps) > 0 ||
			!status.InitContainerStatuses[0].Ready ||
			!status.ContainerStatuses[0].Ready || !status.ContainerStatuses[1].Ready {
			t.Fatalf("seed %d: it ends as %s after %q", seed, m.status(), m.taken)
		}
		live(true, random.IntN(10))
		m.Gone = true
		m.MarkDeleted(m.Now, time.Minute)
		live(true, 5)
		live(false, 20)
		if !m.plan.CleanedUp || len(m.Instances)+len(m.Sandboxes) > 0 {
			t.Fatalf("seed %d: left are %v and %v after %q", seed, m.Instances, m.Sandboxes, m.taken)
		}
	}
}

func TestDiskLimits(t *testing.T) {
	const limited = "{name: a, resources: {limits: {ephemeral-storage: 150}}}"
	for spec, want := range map[string]string{
		"containers: [{name: a}], volumes: [{name: v, emptyDir: {}}]": "",
		"containers: [{name: a}], volumes: [{name: v, emptyDir: {sizeLimit: 99}}]": `Usage of EmptyDir volume "v" ` +
			`exceeds the limit "99".`,
		"containers: [{name: a, resources: {limits: {ephemeral-storage: 99}}}]": `Container a exceeded its ` +
			`local ephemeral storage limit "99".`,
		"containers: [" + limited + "], volumes: [{name: v, emptyDir: {}}]": "Pod ephemeral local storage " +
			"usage exceeds the total limit of containers 150.",
		"containers: [" + limited + "], volumes: [{name: v, emptyDir: {medium: Memory}}]": "",
	} {
		hundred, got := func(string) int64 { return 100 }, ""
		if failure := lifecycle.OverDiskLimit(newMachine(t, spec).pod,
			lifecycle.DiskUsage{Volume: hundred, Container: hundred}); failure != nil {
			got = failure.Message
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}
