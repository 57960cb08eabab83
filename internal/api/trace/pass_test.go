package trace

import (
	"strings"
	"testing"
)

func TestAPassFromARequestIsBounded(t *testing.T) {
	if p := PassFrom((&Pass{Controller: "a", Why: strings.Repeat("long ", 1000)}).Header()); p == nil ||
		p.Controller != "a" || len(p.Why) > 2*maxWhyLength {
		t.Errorf("got %+v", p)
	}
	for _, header := range []string{"", "!", "bm90IEpTT04", (&Pass{Controller: strings.Repeat("a", maxHeaderLength)}).Header()} {
		if p := PassFrom(header); p != nil {
			t.Errorf("got %+v from %q", p, header)
		}
	}
}
