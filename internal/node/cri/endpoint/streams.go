package endpoint

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/proxy"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

// streams returns which streams the caller asks for. With a TTY, stderr is part of stdout.
func streams(query url.Values) (stdin, stdout, stderr, tty bool) {
	tty = boolParam(query, corev1.ExecTTYParam)
	stdin, stdout = boolParam(query, corev1.ExecStdinParam), boolParam(query, corev1.ExecStdoutParam)
	return stdin, stdout, boolParam(query, corev1.ExecStderrParam) && !tty, tty
}

func (s *Server) serveExec(w http.ResponseWriter, req *http.Request, pod *corev1.Pod) (err error) {
	request := &runtimeapi.ExecRequest{Cmd: req.URL.Query()[corev1.ExecCommandParam]}
	request.Stdin, request.Stdout, request.Stderr, request.Tty = streams(req.URL.Query())
	if request.ContainerId, err = s.runningContainerID(req, pod); err != nil {
		return err
	}
	response, err := s.Runtime.Exec(req.Context(), request)
	return proxyStream(w, req, response.GetUrl(), err)
}

func (s *Server) serveAttach(w http.ResponseWriter, req *http.Request, pod *corev1.Pod) (err error) {
	request := &runtimeapi.AttachRequest{}
	request.Stdin, request.Stdout, request.Stderr, request.Tty = streams(req.URL.Query())
	if request.ContainerId, err = s.runningContainerID(req, pod); err != nil {
		return err
	}
	response, err := s.Runtime.Attach(req.Context(), request)
	return proxyStream(w, req, response.GetUrl(), err)
}

// runningContainerID returns the ID of the running instance of the container in the request's path.
func (s *Server) runningContainerID(req *http.Request, pod *corev1.Pod) (string, error) {
	name := req.PathValue("container")
	found, err := s.Runtime.ListContainers(req.Context(), &runtimeapi.ContainerFilter{
		State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{translate.UIDLabel: string(pod.UID), translate.ContainerLabel: name},
	})
	if err != nil {
		return "", err
	} else if len(found) == 0 {
		return "", fmt.Errorf("container %q in pod %q is not running", name, pod.Name)
	}
	return found[0].Id, nil
}

func (s *Server) servePortForward(w http.ResponseWriter, req *http.Request, pod *corev1.Pod) error {
	sandboxes, err := s.Runtime.ListPodSandbox(req.Context(), &runtimeapi.PodSandboxFilter{
		State:         &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY},
		LabelSelector: map[string]string{translate.UIDLabel: string(pod.UID)},
	})
	if err != nil {
		return err
	} else if len(sandboxes) == 0 {
		return fmt.Errorf("pod %q is not running", pod.Name)
	}
	request := &runtimeapi.PortForwardRequest{PodSandboxId: sandboxes[0].Id}
	ports := strings.Join(req.URL.Query()[corev1.PortHeader], ",")
	for text := range strings.FieldsFuncSeq(ports, func(r rune) bool { return r == ',' }) {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return fmt.Errorf("%q is not a port", text)
		}
		request.Port = append(request.Port, int32(port))
	}
	response, err := s.Runtime.PortForward(req.Context(), request)
	return proxyStream(w, req, response.GetUrl(), err)
}

// proxyStream proxies the request to the one-time streaming URL that the runtime has returned, unless the runtime has
// returned an error.
func proxyStream(w http.ResponseWriter, req *http.Request, address string, runtimeErr error) error {
	if runtimeErr != nil {
		return errors.New(status.Convert(runtimeErr).Message())
	}
	location, err := url.Parse(address)
	if err == nil {
		proxy.NewUpgradeAwareHandler(location, nil, false, true, badGateway{}).ServeHTTP(w, req)
	}
	return err
}

type badGateway struct{}

func (badGateway) Error(w http.ResponseWriter, _ *http.Request, err error) {
	http.Error(w, err.Error(), http.StatusBadGateway)
}
