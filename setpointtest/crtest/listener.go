package crtest

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"

	"github.com/go-logr/logr"

	"github.com/setpoint/setpoint/internal/engine"
)

// reconcileLevel is where controller-runtime logs each reconcile. Operators log "Reconciling" too, at lower levels.
const reconcileLevel = 5

// A listener is a log sink that learns from controller-runtime's messages when reconciles begin and end.
// It has no hook for that. The tests pin the wording.
type listener struct {
	log      logr.Logger
	observer engine.Observer
	started  *sync.Map // the names of the controllers that have their workers

	mayShareNames bool

	controller, namespace, name string
	others                      string // the values that a LogConstructor of the operator's has added
	// identified is set with the ID of a reconcile. Later values are the operator's, and may reuse the keys.
	identified bool
}

func newListener(log logr.Logger, observer engine.Observer, mayShareNames bool) listener {
	return listener{log: log, observer: observer, started: &sync.Map{}, mayShareNames: mayShareNames}
}

func (l listener) key() string {
	if l.name == "" {
		return l.controller + l.others
	}
	return l.controller + " " + path.Join(l.namespace, l.name)
}

func (listener) Init(logr.RuntimeInfo) {}

func (l listener) Enabled(level int) bool { return level == reconcileLevel || l.log.V(level).Enabled() }

func (l listener) Info(level int, message string, values ...any) {
	ofReconcile, start := level == reconcileLevel && l.identified, "the start of "+l.controller
	switch {
	case ofReconcile && message == "Reconciling":
		l.observer.Began(l.key())
	case ofReconcile && (message == "Reconcile successful" || strings.HasPrefix(message, "Reconcile done")):
		l.observer.Ended(l.key(), nil)
	case message == "Starting EventSource":
		if _, started := l.started.Load(l.controller); !started { // a running controller can add a watch too
			l.observer.Began(start)
		}
	case message == "Starting workers":
		var err error
		if _, twice := l.started.LoadOrStore(l.controller, true); twice && l.controller != "" && !l.mayShareNames {
			err = errors.New("two controllers have this name, which a manager refuses outside a test")
		}
		l.observer.Ended(start, err)
	default:
		l.log.V(level).Info(message, values...)
	}
}

func (l listener) Error(err error, message string, values ...any) {
	if l.identified && message == "Reconciler error" {
		l.observer.Ended(l.key(), err)
	}
	l.log.Error(err, message, values...)
}

func (l listener) WithValues(values ...any) logr.LogSink {
	l.log = l.log.WithValues(values...)
	for i := 0; i+1 < len(values) && !l.identified; i += 2 {
		switch values[i] {
		case "controller":
			l.controller = fmt.Sprint(values[i+1])
		case "namespace":
			l.namespace = fmt.Sprint(values[i+1])
		case "name":
			l.name = fmt.Sprint(values[i+1])
		case "reconcileID":
			l.identified = true
		default:
			l.others += fmt.Sprintf(" %v=%v", values[i], values[i+1])
		}
	}
	return l
}

func (l listener) WithName(name string) logr.LogSink {
	l.log = l.log.WithName(name)
	return l
}
