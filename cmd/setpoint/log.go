package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/internal/base/sanitize"
)

var logLevels = []string{"debug", "info", "warn", "error"}

// logFlags say what is logged on stderr, and in what format.
type logFlags struct{ level, format string }

func (f *logFlags) declare(flags *pflag.FlagSet, level string) {
	flags.StringVar(&f.level, "log-level", level, "lowest `level` to log on stderr: "+strings.Join(logLevels, ", "))
	flags.StringVar(&f.format, "logging-format", "text", "`format` of the log: text or json")
}

// open returns a logger that writes to stderr, and sends the libraries' klog output there too.
//
// At the levels warn and error it leaves out most of the libraries' output, because they log an error for every client
// that disconnects. It also holds everything back until started is called, because a failed start ends with an error
// message of its own.
func (f logFlags) open() (log *slog.Logger, started func(), err error) {
	var wanted slog.Level
	// slog also knows levels below debug, at which client-go would log the bodies of requests, Secrets included.
	if !slices.Contains(logLevels, strings.ToLower(f.level)) || wanted.UnmarshalText([]byte(f.level)) != nil {
		return nil, nil, fmt.Errorf("unknown log level %q: the levels are debug, info, warn and error", f.level)
	}
	out := &heldWriter{to: os.Stderr}
	switch options := (&slog.HandlerOptions{Level: wanted}); f.format {
	case "text":
		log = slog.New(slog.NewTextHandler(out, options))
	case "json":
		log = slog.New(slog.NewJSONHandler(sanitize.JSONWriter(out), options))
	default:
		return nil, nil, fmt.Errorf("unknown log format %q: the formats are text and json", f.format)
	}
	if wanted <= slog.LevelInfo {
		out.release()
		klog.SetSlogLogger(log)
	} else {
		klog.SetSlogLogger(slog.New(importantOnly{log.Handler()}))
	}
	return log, out.release, nil
}

// A heldWriter keeps what it is given until it is released. Its mu guards the fields below it.
type heldWriter struct {
	to io.Writer

	mu       sync.Mutex
	held     bytes.Buffer
	released bool
}

func (w *heldWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.released {
		return w.to.Write(data)
	}
	return w.held.Write(data)
}

func (w *heldWriter) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.released = true
	_, _ = w.held.WriteTo(w.to) // A log that cannot be written stops nothing.
}

// importantOnly passes on panics, and the failures of what the security flags have set up.
type importantOnly struct{ slog.Handler }

func (h importantOnly) Handle(ctx context.Context, record slog.Record) error {
	mentions := func(topic string) bool { return strings.Contains(record.Message, topic) }
	if !slices.ContainsFunc([]string{"panic", "audit plugin", "oidc authenticator", "--authentication-config"}, mentions) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h importantOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return importantOnly{h.Handler.WithAttrs(attrs)}
}

func (h importantOnly) WithGroup(name string) slog.Handler {
	return importantOnly{h.Handler.WithGroup(name)}
}
