package job

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

// staffing decides which Pods a Job without a verdict starts and stops.
type staffing struct {
	job     *batchv1.Job
	pods    podSets
	books   *ledger
	streak  streak
	retries retries
	backOff podcontrol.BackOff
}

func (s staffing) plan(v control.View, p *jobPlan) {
	wanted := s.wanted()
	kept, surplus := s.choose(wanted, v.Now())
	// A Pod that the Job itself stops has not failed, so it loses its finalizer first. It gets
	// that back if it is wanted after all.
	p.Add(untrack(filter(surplus, tracked))...)
	p.Add(remove(filter(surplus, untracked))...)
	p.Add(track(filter(kept, untracked))...)

	placed := kept
	if awaitsTermination(s.job) {
		placed = slices.Concat(kept, s.pods.terminating)
	}
	p.WaitFor(refs(placed)...)
	p.Why = s.progress()
	if len(surplus) > 0 { // their places are not free yet
		return
	}
	starting, delayed := s.recruit(v, wanted-len(placed), placed)
	for _, pod := range starting {
		p.Add(create(s.job, pod))
	}
	if err := podcontrol.RefusedCreate(v); err != nil {
		p.Why += "; a new Pod was refused: " + err.Error()
	} else if !delayed.IsZero() {
		p.Why += "; after a failure, the next Pod waits until " + delayed.UTC().Format(time.RFC3339)
	}
}

// failure tells what keeps the Job from its Pods, if anything.
func (s staffing) failure(v control.View) podcontrol.Failure {
	lacking := len(s.pods.active) < s.wanted()
	failure := s.backOff.Failure(v, lacking)
	if !*s.job.Spec.Suspend && s.keepsFailing(v) {
		return cmp.Or(failure, podcontrol.Failure{
			Reason: podcontrol.PodsFailing, Message: "Pods keep failing or being deleted, so they are replaced more slowly",
		})
	}
	return failure
}

// keepsFailing holds until a replacement has lasted a while, so that the condition does not come and go with each try.
func (s staffing) keepsFailing(v control.View) bool {
	if s.job.Spec.BackoffLimitPerIndex == nil {
		return len(s.streak.failures) >= persistentStreak && !v.Reached(s.streak.nextTry().Add(provenAfter))
	}
	for _, retry := range s.retries {
		if retry.total() >= persistentStreak {
			return true
		}
	}
	return len(s.retries) >= podcontrol.MostUnstarted || slices.ContainsFunc(s.pods.active, func(pod *corev1.Pod) bool {
		return attemptsWith(s.job, pod).total() > persistentStreak && !v.Reached(pod.CreationTimestamp.Add(provenAfter))
	})
}

func untracked(pod *corev1.Pod) bool { return !tracked(pod) }

// wanted is how many Pods should run now.
func (s staffing) wanted() int {
	switch spec, successes := &s.job.Spec, s.books.successes(); {
	case *spec.Suspend:
		return 0
	case spec.Completions != nil:
		return max(min(int(*spec.Parallelism), int(*spec.Completions)-successes), 0)
	case successes > 0: // the work queue is empty, and the other workers finish what they hold
		return len(s.pods.active)
	default:
		return int(*spec.Parallelism)
	}
}

// choose keeps the best of the active Pods, and of an Indexed Job's only one for each open index.
func (s staffing) choose(wanted int, now time.Time) (kept, surplus []*corev1.Pod) {
	if kept, surplus = s.keepFirst(wanted, s.pods.active); len(surplus) == 0 {
		return kept, nil
	}
	ranked := slices.Clone(s.pods.active)
	podstate.SortForDeletion(ranked, nil, now)
	slices.Reverse(ranked)
	// Those that an earlier pass chose to stop stay chosen.
	return s.keepFirst(wanted, slices.Concat(filter(ranked, tracked), filter(ranked, untracked)))
}

func (s staffing) keepFirst(wanted int, pods []*corev1.Pod) (kept, surplus []*corev1.Pod) {
	taken := map[int]bool{}
	for _, pod := range pods {
		index, valid := indexOf(s.job, pod)
		if len(kept) < wanted && (!indexed(s.job) || valid && !taken[index] && !s.books.closed(index)) {
			kept, taken[index] = append(kept, pod), true
		} else {
			surplus = append(surplus, pod)
		}
	}
	return kept, surplus
}

// recruit returns Pods for the vacancies, and the time until which a back-off keeps one of them open.
func (s staffing) recruit(v control.View, vacancies int, placed []*corev1.Pod) (starting []*corev1.Pod, delayed time.Time) {
	switch {
	case vacancies <= 0:
		return nil, time.Time{}
	case s.job.Spec.BackoffLimitPerIndex == nil && !v.Reached(s.streak.nextTry()):
		return nil, s.streak.nextTry()
	case !indexed(s.job):
		waiting := s.backOff.Waiting("") // which the runtime leaves out
		if due := min(vacancies-waiting, s.backOff.Allowed); due > 0 {
			starting = slices.Repeat([]*corev1.Pod{newPod(s.job)}, due+waiting)
		}
		return starting, time.Time{}
	}
	for index := range s.openIndexes(placed) {
		retry := s.retries[index]
		vacancies--
		switch at := retry.nextTry(); {
		case vacancies < 0 || len(starting) == s.backOff.Allowed:
			return starting, delayed
		case s.backOff.Waiting(strconv.Itoa(index)) > 0:
		case v.Reached(at):
			starting = append(starting, newIndexedPod(s.job, index, retry.attempts))
		case delayed.IsZero() || at.Before(delayed):
			delayed = at
		}
	}
	return starting, delayed
}

// openIndexes yields the indexes that have neither a result nor a Pod, lowest first.
func (s staffing) openIndexes(placed []*corev1.Pod) iter.Seq[int] {
	var taken []int
	for _, pod := range placed {
		if index, valid := indexOf(s.job, pod); valid {
			taken = append(taken, index)
		}
	}
	return s.books.completedIndexes.union(s.books.failedIndexes).with(taken).missing(int(*s.job.Spec.Completions))
}

func (s staffing) progress() string {
	spec := &s.job.Spec
	switch {
	case *spec.Suspend:
		return "it is suspended"
	case *spec.Parallelism == 0:
		return "its parallelism is 0"
	case spec.Completions == nil:
		return fmt.Sprintf("%d Pods have succeeded, and %d are active", s.books.successes(), len(s.pods.active))
	default:
		return fmt.Sprintf("%d of %d Pods have succeeded, and %d are active", s.books.successes(), *spec.Completions, len(s.pods.active))
	}
}
