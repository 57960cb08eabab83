package kubeletclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/proxy"
	translator "k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// Stream returns the handler that proxies an exec, attach or port-forward request to the node. It calls fail with any
// error that occurs before the client's connection is upgraded.
//
// Nodes speak SPDY, so the newer protocols over WebSocket are translated here.
func (c Client) Stream(
	ctx context.Context, node *corev1.Node, pod *corev1.Pod, options runtime.Object, fail func(error),
) (http.Handler, error) {
	var (
		query   url.Values
		path    []string
		process *translator.Options
	)
	switch o := options.(type) {
	case *corev1.PodExecOptions:
		process = &translator.Options{Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY}
		path = []string{"exec", pod.Namespace, pod.Name, o.Container}
		query = streamsOf(process)
		query[corev1.ExecCommandParam] = o.Command
	case *corev1.PodAttachOptions:
		process = &translator.Options{Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY}
		path = []string{"attach", pod.Namespace, pod.Name, o.Container}
		query = streamsOf(process)
	case *corev1.PodPortForwardOptions:
		query, path = url.Values{}, []string{"portForward", pod.Namespace, pod.Name}
		for _, port := range o.Ports {
			query.Add(corev1.PortHeader, strconv.Itoa(int(port)))
		}
	default:
		return nil, fmt.Errorf("%T names no stream", options)
	}
	location, transport, err := c.newTransport(ctx, node, query, path...)
	if err != nil {
		return nil, err
	}
	direct := proxy.NewUpgradeAwareHandler(location, transport, false, true,
		errorResponder(func(err error) { fail(asStatusError(node, err)) }))
	if process == nil {
		return translator.NewTranslatingHandler(direct, translator.NewTunnelingHandler(direct),
			wsstream.IsWebSocketRequestWithTunnelingProtocol), nil
	}
	translated := translator.NewStreamTranslatorHandler(location, transport, 0, *process)
	return translator.NewTranslatingHandler(direct, translated, wsstream.IsWebSocketRequestWithStreamCloseProtocol), nil
}

func streamsOf(process *translator.Options) url.Values {
	return boolQuery("1", map[string]bool{
		corev1.ExecStdinParam:  process.Stdin,
		corev1.ExecStdoutParam: process.Stdout,
		corev1.ExecStderrParam: process.Stderr,
		corev1.ExecTTYParam:    process.Tty,
	})
}

// asStatusError returns a StatusError as it is, and reports any other error as a failure to reach the node.
func asStatusError(node *corev1.Node, err error) error {
	if _, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		return err
	}
	return unreachable(node, err)
}

// errorResponder implements proxy.ErrorResponder.
type errorResponder func(error)

func (f errorResponder) Error(_ http.ResponseWriter, _ *http.Request, err error) { f(err) }
