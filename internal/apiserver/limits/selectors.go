package limits

import (
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// CheckLabelSelector refuses a selector with an invalid value in a set, as in "key in (a, b)". It stops at the first,
// where the library's parser would report them all, in time that grows with the square of their number.
func CheckLabelSelector(selector string) error {
	for _, opened := range strings.Split(selector, "(")[1:] {
		set, _, _ := strings.Cut(opened, ")")
		for value := range strings.SplitSeq(set, ",") {
			value = strings.TrimSpace(value)
			if problems := content.IsLabelValue(value); len(problems) > 0 {
				return apierrors.NewBadRequest(fmt.Sprintf("labelSelector: invalid value %.100q: %s", value, problems[0]))
			}
		}
	}
	return nil
}
