package ui

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/diagnose/traceview"
)

const (
	// timelineChanges is how many of the latest changes a timeline has, until the user asks for more.
	timelineChanges = 150
	// timelinePeople is how many earlier changes by people it has besides.
	timelinePeople = 50
)

// A timeline is the trace of one object.
type timeline struct {
	// Unchanged is set, and nothing else, if there is no change since the epoch and the next that the browser has sent.
	Unchanged bool `json:"unchanged,omitempty"`

	Steps         []*traceview.Step `json:"steps,omitempty"`
	Hidden        int               `json:"hidden"`
	RecordedSince time.Time         `json:"recordedSince"`
	Epoch         string            `json:"epoch"`
	Next          uint64            `json:"next"`
	// Limit is how many of the latest changes were asked for, and MaxLimit how many can be.
	Limit    int `json:"limit"`
	MaxLimit int `json:"maxLimit"`
}

func timelineOf(ctx context.Context, c *connection, params url.Values) (timeline, error) {
	ref, err := c.resolve(ctx, params)
	if err != nil {
		return timeline{}, err
	}
	// The server compares the fields of each change that it returns, and this question returns none.
	if next, err := strconv.ParseUint(params.Get("next"), 10, 64); err == nil {
		news, err := traceview.Fetch(ctx, c.Client, ref, next, 0)
		if err != nil || news.Epoch == params.Get("epoch") && news.Omitted+news.Hidden == 0 {
			return timeline{Unchanged: true}, err
		}
	}
	limit, _ := strconv.Atoi(params.Get("limit")) // 0 gets the default
	limit = min(max(limit, timelineChanges), trace.MostChanges)
	t, err := traceview.FetchWithPeople(ctx, c.Client, ref, limit, timelinePeople)
	formatter := traceview.Formatter{Namespace: ref.Namespace}
	return timeline{
		Steps: formatter.Steps(t.Changes), Hidden: t.Hidden, RecordedSince: t.RecordedSince, Epoch: t.Epoch, Next: t.Next,
		Limit: limit, MaxLimit: trace.MostChanges,
	}, err
}
