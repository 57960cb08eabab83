package backoff

import (
	"math"
	"testing"
	"time"
)

func TestDelayDoublesUpToTheLimit(t *testing.T) {
	for doublings, want := range map[int]time.Duration{
		-1:          10 * time.Second,
		0:           10 * time.Second,
		1:           20 * time.Second,
		4:           160 * time.Second,
		5:           5 * time.Minute,
		63:          5 * time.Minute,
		math.MaxInt: 5 * time.Minute,
	} {
		if got := Delay(10*time.Second, 5*time.Minute, doublings); got != want {
			t.Errorf("after %d doublings the delay is %v, want %v", doublings, got, want)
		}
	}
}
