package apiserver

import (
	"errors"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// BackupPath answers with a backup of the cluster.
const BackupPath = "/setpoint/backup"

// serveBackup requires more than RBAC does, because a backup holds the cluster's keys, and monitoring roles often
// allow a get of every path.
func (s *Server) serveBackup(w http.ResponseWriter, req *http.Request) {
	requester, _ := request.UserFrom(req.Context())
	switch {
	case !slices.Contains(requester.GetGroups(), user.SystemPrivilegedGroup):
		s.writeError(w, req, apierrors.NewForbidden(schema.GroupResource{}, "",
			errors.New("a backup holds the cluster's keys, so it is only for the group "+user.SystemPrivilegedGroup)))
	case req.Method != http.MethodGet:
		s.writeError(w, req,
			apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, "", schema.GroupResource{}, "", "", 0, false))
	default:
		w.Header().Set("Content-Type", "application/gzip")
		if err := s.config.Backup(w); err != nil {
			s.config.Log.Warn("A backup was broken off", "user", requester.GetName(), "err", err)
			panic(http.ErrAbortHandler)
		}
		s.config.Log.Info("Sent a backup", "user", requester.GetName())
	}
}
