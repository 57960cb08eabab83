package placement

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The resources that nearly every Pod asks for. A search reads them of a hundred nodes, so they are plain numbers.
const (
	cpu = iota // in thousandths
	memory
	podCount
)

var usualNames = [...]corev1.ResourceName{cpu: corev1.ResourceCPU, memory: corev1.ResourceMemory, podCount: corev1.ResourcePods}

// plenty stands for any amount that no machine has, so that sums cannot overflow.
const plenty = 1 << 50

// amounts are of resources.
type amounts struct {
	usual  [len(usualNames)]int64
	others corev1.ResourceList
}

// amountsOf rounds up, and counts no more of a usual resource than the limit.
func amountsOf(list corev1.ResourceList, limit int64) (a amounts) {
	for name, amount := range list {
		switch name {
		case corev1.ResourceCPU:
			a.usual[cpu] = scaled(amount, resource.Milli, limit)
		case corev1.ResourceMemory:
			a.usual[memory] = scaled(amount, 0, limit)
		case corev1.ResourcePods:
			a.usual[podCount] = scaled(amount, 0, limit)
		default:
			if !amount.IsZero() {
				a.addOther(name, amount, arrives)
			}
		}
	}
	return a
}

func scaled(amount resource.Quantity, scale resource.Scale, limit int64) int64 {
	if amount.Cmp(*resource.NewScaledQuantity(limit, scale)) > 0 {
		return limit
	}
	return amount.ScaledValue(scale)
}

func (a *amounts) add(more amounts, delta int) {
	for i, amount := range more.usual {
		a.usual[i] += int64(delta) * amount
	}
	for name, amount := range more.others {
		a.addOther(name, amount, delta)
	}
}

func (a *amounts) addOther(name corev1.ResourceName, amount resource.Quantity, delta int) {
	if a.others == nil {
		a.others = corev1.ResourceList{}
	}
	sum := a.others[name]
	if delta == arrives {
		sum.Add(amount)
	} else {
		sum.Sub(amount)
	}
	a.others[name] = sum
}

func (a amounts) equal(other amounts) bool {
	return a.usual == other.usual && maps.EqualFunc(a.others, other.others, resource.Quantity.Equal)
}
