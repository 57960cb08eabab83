// Package traceview fetches the causal history of an object from Setpoint's API server, and formats it as numbered
// steps. Each step names the steps that led to it.
package traceview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// ErrNoRecord is returned for an API server that keeps no trace.
var ErrNoRecord = errors.New("this cluster keeps no trace: that takes Setpoint's API server, without --trace=false")

// Fetch returns the latest changes of an object and of what it owns, up to limit. To get only the changes since an
// earlier result, pass that result's Next as after.
func Fetch(ctx context.Context, client *reader.Client, of control.Ref, after uint64, limit int) (trace.Trace, error) {
	return fetch(ctx, client, of, after, limit, 0)
}

// FetchWithPeople returns the latest changes, up to limit, and before them up to so many of those that people have
// made. One of these can lead to more changes than any limit allows.
func FetchWithPeople(ctx context.Context, client *reader.Client, of control.Ref, limit, people int) (trace.Trace, error) {
	return fetch(ctx, client, of, 0, limit, people)
}

func fetch(ctx context.Context, client *reader.Client, of control.Ref, after uint64, limit, people int) (t trace.Trace, err error) {
	if len(rest.IsValidPathSegmentName(of.Namespace)) > 0 {
		return t, fmt.Errorf("%q is no name of a namespace", of.Namespace)
	}
	result := client.Path(trace.Path(of.Namespace)).SetHeader("Accept", "application/json").
		Param("group", of.Resource.Group).Param("kind", of.Resource.Kind).Param("name", of.Name).
		Param("after", strconv.FormatUint(after, 10)).Param("limit", strconv.Itoa(limit)).
		Param("people", strconv.Itoa(people)).Do(ctx)
	if err := result.Error(); apierrors.IsNotFound(err) {
		return t, ErrNoRecord
	} else if err != nil {
		return t, fmt.Errorf("cannot read the trace: %w", err)
	}
	body, _ := result.Raw()
	err = json.Unmarshal(body, &t)
	return t, err
}

// followEvery is how often Follow polls. Each poll costs the server one scan of its record.
const followEvery = 200 * time.Millisecond

// Follow calls show with the changes that come after last, until the context ends.
func Follow(ctx context.Context, client *reader.Client, of control.Ref, last trace.Trace, show func(trace.Trace) error) error {
	for ticks := time.Tick(followEvery); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		next, err := Fetch(ctx, client, of, last.Next, trace.MostChanges)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case next.Epoch != last.Epoch:
			return errors.New("the record has begun anew: the server has restarted, or another replica answers")
		}
		if err := show(next); err != nil {
			return err
		}
		last = next
	}
}
