package reader

import (
	"net/http"
	"sync/atomic"
	"time"
)

// minSkew is the smallest difference between the clocks that is believed. The Date header's whole seconds and a slow
// response can account for less.
const minSkew = 3 * time.Second

// A clockReader is a transport that learns from each response how far the server's clock is ahead of this machine's.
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

// Now returns the time by the server's clock, which is the clock that the timestamps in objects come from.
func (c *Client) Now() time.Time {
	if skew := time.Duration(c.skew.Load()); skew.Abs() >= minSkew {
		return time.Now().Add(skew)
	}
	return time.Now()
}
