package placement

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The resources that nearly every Pod requests. A search reads them for a hundred nodes, so they are plain integers.
const (
	cpu = iota // in thousandths
	memory
	podCount
)

var commonNames = [...]corev1.ResourceName{
	cpu: corev1.ResourceCPU, memory: corev1.ResourceMemory, podCount: corev1.ResourcePods,
}

// maxAmount caps every amount at more than any machine has, so that sums cannot overflow.
const maxAmount = 1 << 50

// amounts is a ResourceList in a form that is fast to add and to compare.
type amounts struct {
	common [len(commonNames)]int64
	others corev1.ResourceList
}

// amountsOf converts a ResourceList. It rounds up, and caps each common resource at limit.
func amountsOf(list corev1.ResourceList, limit int64) (a amounts) {
	for name, amount := range list {
		switch name {
		case corev1.ResourceCPU:
			a.common[cpu] = scaled(amount, resource.Milli, limit)
		case corev1.ResourceMemory:
			a.common[memory] = scaled(amount, 0, limit)
		case corev1.ResourcePods:
			a.common[podCount] = scaled(amount, 0, limit)
		default:
			if !amount.IsZero() {
				a.addOther(name, amount, podAdded)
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
	for i, amount := range more.common {
		a.common[i] += int64(delta) * amount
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
	if delta == podAdded {
		sum.Add(amount)
	} else {
		sum.Sub(amount)
	}
	a.others[name] = sum
}

// other returns the amount of a resource that is not a common one.
func (a amounts) other(name corev1.ResourceName) float64 {
	amount := a.others[name]
	return amount.AsApproximateFloat64()
}

func (a amounts) equal(other amounts) bool {
	return a.common == other.common && maps.EqualFunc(a.others, other.others, resource.Quantity.Equal)
}
