package apiserver

import (
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// refuseCostlySelectors comes before the filter that works out what a request is about. That one parses the selectors,
// even a stranger's, and reports all invalid values of a set in time that grows with the square of their number.
func (s *Server) refuseCostlySelectors(next http.Handler) http.Handler {
	const shortQuery = 512
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if len(req.URL.RawQuery) > shortQuery {
			for _, selector := range req.URL.Query()["labelSelector"] {
				if err := checkSetValues(selector); err != nil {
					s.writeError(w, req, err)
					return
				}
			}
		}
		next.ServeHTTP(w, req)
	})
}

// checkSetValues looks at what a label selector has in parentheses.
func checkSetValues(selector string) error {
	for _, opened := range strings.Split(selector, "(")[1:] {
		set, _, _ := strings.Cut(opened, ")")
		for value := range strings.SplitSeq(set, ",") {
			value = strings.TrimSpace(value)
			if faults := content.IsLabelValue(value); len(faults) > 0 {
				return apierrors.NewBadRequest(fmt.Sprintf("labelSelector: invalid value %.100q: %s", value, faults[0]))
			}
		}
	}
	return nil
}
