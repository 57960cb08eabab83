package reader

import (
	"net/http"
	"sync/atomic"
	"time"
)

// leastSkew is more than the Date header's whole seconds and a slow answer can account for.
const leastSkew = 3 * time.Second

// A clockReader learns from each answer how far the server's clock is from this machine's.
type clockReader struct {
	next http.RoundTripper
	skew *atomic.Int64
}

func (r clockReader) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		r.skew.Store(int64(time.Until(date)))
	}
	return response, nil
}

// Now is the time by the server's clock, which is the one that objects are stamped with.
func (c *Client) Now() time.Time {
	if skew := time.Duration(c.skew.Load()); skew.Abs() >= leastSkew {
		return time.Now().Add(skew)
	}
	return time.Now()
}
