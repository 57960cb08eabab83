package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"k8s.io/klog/v2"
)

var logLevels = []string{"debug", "info", "warn", "error"}

// newLog returns a log on stderr, and sends the libraries' klog there too.
//
// Above level info it leaves two things out: the libraries, which report every client that hangs up
// as an error, unless they tell of a panic; and everything until started is called, because a failed
// start ends in its own message.
func newLog(levelName string) (log *slog.Logger, started func(), err error) {
	var wanted slog.Level
	if wanted.UnmarshalText([]byte(levelName)) != nil {
		return nil, nil, fmt.Errorf("unknown log level %q: the levels are debug, info, warn and error", levelName)
	}
	var level slog.LevelVar
	log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: &level}))
	if wanted <= slog.LevelInfo {
		level.Set(wanted)
		klog.SetSlogLogger(log)
	} else {
		level.Set(slog.LevelError + 1)
		klog.SetSlogLogger(slog.New(panicsOnly{log.Handler()}))
	}
	return log, func() { level.Set(wanted) }, nil
}

type panicsOnly struct{ slog.Handler }

func (h panicsOnly) Handle(ctx context.Context, record slog.Record) error {
	if !strings.Contains(record.Message, "panic") {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h panicsOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return panicsOnly{h.Handler.WithAttrs(attrs)}
}

func (h panicsOnly) WithGroup(name string) slog.Handler { return panicsOnly{h.Handler.WithGroup(name)} }
