package endpoint

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/node/cri/logs"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

func (s *Server) serveLog(w http.ResponseWriter, req *http.Request, pod *corev1.Pod) error {
	ctx, query, container := req.Context(), req.URL.Query(), req.PathValue("container")
	options, err := logOptions(query)
	if err != nil {
		return err
	}
	id, err := podstatus.LogContainerID(pod,
		&corev1.PodLogOptions{Container: container, Previous: boolParam(query, "previous")})
	if err != nil {
		return err
	}
	_, id, _ = strings.Cut(id, "://")
	// Check that the container is this Pod's, because the ID comes from the Pod's status, which others can write.
	instance, err := s.Runtime.ContainerStatus(ctx, id, false)
	if err != nil || instance.Status.Labels[translate.UIDLabel] != string(pod.UID) {
		return fmt.Errorf("the log of container %q in pod %q is no longer on the node", container, pod.Name)
	}
	if boolParam(query, "follow") {
		options.Follow = func() bool {
			instance, err := s.Runtime.ContainerStatus(ctx, id, false)
			return err == nil && instance.Status.State == runtimeapi.ContainerState_CONTAINER_RUNNING
		}
	}
	w.Header().Set("Content-Type", "text/plain")
	out := flushWriter{w}
	_, _ = out.Write(nil) // send the headers now, even if the log is empty
	if err := logs.Read(ctx, instance.Status.LogPath, options, out); err != nil && ctx.Err() == nil {
		s.Log.Warn("Cannot read a log", "pod", pod.Namespace+"/"+pod.Name, "container", container, "err", err)
		panic(http.ErrAbortHandler) // so that the caller does not take a truncated log for a complete one
	}
	return nil
}

func boolParam(query url.Values, name string) bool {
	on, _ := strconv.ParseBool(query.Get(name))
	return on
}

func logOptions(query url.Values) (options logs.Options, err error) {
	var sinceSeconds *int64
	for name, into := range map[string]**int64{
		"tailLines": &options.Tail, "limitBytes": &options.LimitBytes, "sinceSeconds": &sinceSeconds,
	} {
		if text := query.Get(name); text != "" {
			n, err := strconv.ParseUint(text, 10, 63)
			if err != nil {
				return options, fmt.Errorf("%s is not a count: %q", name, text)
			}
			*into = new(int64(n))
		}
	}
	options.Timestamps = boolParam(query, "timestamps")
	if sinceSeconds != nil {
		options.Since = time.Now().Add(-podstatus.Seconds(sinceSeconds))
	} else if text := query.Get("sinceTime"); text != "" {
		options.Since, err = time.Parse(time.RFC3339, text)
	}
	return options, err
}

// A flushWriter flushes after each write.
type flushWriter struct{ http.ResponseWriter }

func (f flushWriter) Write(data []byte) (int, error) {
	n, err := f.ResponseWriter.Write(data)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.ResponseWriter).Flush()
}
